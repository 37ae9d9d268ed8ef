"""What each framework writes for cases whose fates are known, after its own source.

tests/testing has the real programs. These reach the names, texts and cuts that those do not.
"""

import json
import re
from dataclasses import dataclass

from harness.model import events
from harness.model.results import CaseResult, CellStatus, PlannedCell, SourceRevision, Verdict


@dataclass(frozen=True)
class Case:
    name: str
    fate: str = "passed"
    """Or failed, or skipped."""
    says: str = "why"
    prints: bytes = b""


def _suites(cases):
    suites = {}
    for case in cases:
        suite, _, name = case.name.partition(".")
        suites.setdefault(suite, []).append((name, case))
    return suites


def gtest_events(*repetitions):
    lines = ["gtest_streaming_protocol_version=1.0", "event=TestProgramStart"]

    def end(kind, cases):
        passed = all(case.fate != "failed" for case in cases)
        lines.append(f"event={kind}&passed={passed:d}&elapsed_time=3ms")

    for number, cases in enumerate(repetitions):
        lines.append(f"event=TestIterationStart&iteration={number}")
        for suite, members in _suites(cases).items():
            lines.append(f"event=TestCaseStart&name={suite}")
            for name, case in members:
                lines.append(f"event=TestStart&name={name}")
                if case.fate != "passed":
                    text = re.sub("[%=&\n]", lambda sign: f"%{ord(sign[0]):02X}", case.says)
                    lines.append(f"event=TestPartResult&file=t.cpp&line=7&message={text}")
                lines.append(f"event=TestEnd&passed={case.fate == 'passed':d}&elapsed_time=12ms")
            end("TestCaseEnd", [case for _, case in members])
        end("TestIterationEnd", cases)
    end("TestProgramEnd", repetitions[-1])
    return "".join(f"{line}\n" for line in lines).encode()


def gtest_output(cases):
    words = {"passed": "       OK ", "failed": "  FAILED  ", "skipped": "  SKIPPED "}
    parts = [b"[==========] Running\n"]
    for case in cases:
        parts += [f"[ RUN      ] {case.name}\n".encode(), case.prints]
        parts += [f"[{words[case.fate]}] {case.name} (12 ms)\n".encode()]
    parts += [f"[  FAILED  ] {case.name}\n".encode() for case in cases if case.fate == "failed"]
    return b"".join(parts)


def gtest_report(cases, *, signed=True):
    """Where `char` is signed, it escapes each byte above 127 as if that were a character."""

    def entry(name, case):
        result = "SKIPPED" if case.fate == "skipped" else "COMPLETED"
        fields = {"name": name, "line": 7, "status": "RUN", "result": result, "time": "0.012s"}
        failures = [{"failure": f"t.cpp:7\n{case.says}", "type": ""}]
        return fields | ({"failures": failures} if case.fate == "failed" else {})

    suites = [
        {"name": suite, "testsuite": [entry(*member) for member in members]}
        for suite, members in _suites(cases).items()
    ]
    data = json.dumps({"tests": len(cases), "testsuites": suites}, indent=2, ensure_ascii=False)
    data = data.encode()
    return re.sub(rb"[\x80-\xff]", lambda b: b"\\u%04X" % b[0][0], data) if signed else data


def _xml(text):
    """With the gaps that both have: a form feed, a vertical tab, and ]]> at the very start."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace('"', "&quot;")
    text = re.sub(r"(?s)(?<=.\]\])>", "&gt;", text)
    return re.sub("[\0-\x08\x0e-\x1f\x7f]", lambda sign: f"\\x{ord(sign[0]):02X}", text)


_HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n'
_PLACE = 'filename="t.cpp" line="7"'


def _expression(case):
    parts = f"<Original>a == b</Original><Expanded>{_xml(case.says)}</Expanded>"
    return f'<Expression success="false" type="CHECK" {_PLACE}>{parts}</Expression>\n'


def catch2_report(cases):
    parts = [_HEAD, '<Catch2TestRun name="t">\n']
    for case in cases:
        said = {"failed": _expression(case), "skipped": f"<Skip {_PLACE}>{_xml(case.says)}</Skip>"}
        success, skips = str(case.fate != "failed").lower(), int(case.fate == "skipped")
        parts += [
            f'<TestCase name="{_xml(case.name)}" {_PLACE}>\n',
            f'<Section name="s">{said.get(case.fate, "")}</Section>\n',
            f'<OverallResult success="{success}" skips="{skips}" durationInSeconds="1.2e-02">',
            f"<StdOut>{_xml(case.prints.decode(errors='replace'))}</StdOut>",
            "</OverallResult>\n</TestCase>\n",
        ]
    return "".join([*parts, "</Catch2TestRun>"]).encode()


def catch2_listing(cases):
    rows = "".join(f"<TestCase><Name>{_xml(c.name)}</Name><Tags/></TestCase>\n" for c in cases)
    return f"{_HEAD}<MatchingTests>{rows}</MatchingTests>".encode()


def catch2_names(cases, place="t.cpp:7"):
    """Version 2's listing."""
    names = (f'"{case.name}"' if case.name.startswith("#") else case.name for case in cases)
    return "".join(f"{name}\t@{place}\n" for name in names).encode()


def doctest_report(cases):
    parts = [_HEAD, '<doctest binary="t"><Options/><TestSuite>\n']
    for case in cases:
        success = str(case.fate != "failed").lower()
        parts += [
            f'<TestCase name="{_xml(case.name)}" {_PLACE}>\n',
            f'<SubCase name="s">{_expression(case) * (case.fate == "failed")}</SubCase>\n',
            f'<OverallResultsAsserts test_case_success="{success}" duration="0.012"/>\n',
            "</TestCase>\n",
        ]
    return "".join([*parts, '</TestSuite><OverallResultsAsserts failures="0"/></doctest>']).encode()


def doctest_listing(cases, *, says_skipped=True):
    def row(case):
        skipped = f' skipped="{str(case.fate == "skipped").lower()}"' * says_skipped
        return f'<TestCase name="{_xml(case.name)}"{skipped}/>\n'

    return f"{_HEAD}<doctest>{''.join(map(row, cases))}</doctest>".encode()


def pytest_events(cases):
    told = [{}]
    for case in cases:
        result = {"verdict": case.fate, "seconds": 0.012, "message": case.says}
        output = case.prints.decode(errors="replace")
        told += [{"started": case.name}, {"ended": case.name, "output": output, **result}]
    return "".join(f"{json.dumps(event)}\n" for event in [*told, {"finished": True}]).encode()


def run_events(cells):
    """A whole run. Each cell is a list of cases."""
    planned = [PlannedCell(id=f"c{n}", axes={}, status=CellStatus.READY) for n in range(len(cells))]
    fields = {"command": (), "jobs": 1, "strict": False, "build_only": False}
    yield events.RunStarted(
        at=1.0, source=SourceRevision(path="/src"), cells=tuple(planned), **fields
    )
    for cell, cases in zip(planned, cells, strict=True):
        where = {"at": 2.0, "cell": cell.id}
        yield events.StageStarted(**where, stage="test")
        yield events.CasesListed(**where, binary="b", cases=tuple(case.name for case in cases))
        for case in cases:
            verdict = Verdict(case.fate)
            result = CaseResult(binary="b", case=case.name, verdict=verdict, message=case.says)
            yield events.CasesFinished(**where, results=(result,))
        red = any(case.fate == "failed" for case in cases)
        yield events.CellFinished(**where, status=CellStatus.FAILED if red else CellStatus.PASSED)
    yield events.RunFinished(at=3.0)
