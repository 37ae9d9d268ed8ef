"""Reads another tool's JUnit file as one cell."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import TreeBuilder
from xml.parsers import expat

from junitparser import Element, JUnitXml, JUnitXmlError, Skipped, SystemOut
from junitparser import TestCase as JUnitCase
from junitparser import TestSuite as JUnitSuite
from junitparser.junitparser import Result, SystemErr
from junitparser.xunit2 import FlakyError, FlakyFailure, RerunError, RerunFailure
from msgspec import structs

from harness.model import results as model
from harness.model.errors import UsageError
from harness.model.results import CaseAttempt, CaseResult, CellResult, CellStatus, Verdict
from harness.report.junit import dialects
from harness.report.junit.dialects import attributes_of, failures_in

MAX_JUNIT_BYTES = 250 * 10**6
MAX_ELEMENTS = 3_000_000
MAX_NESTING = 100
# A suite's name is truncated, because each of its cases repeats it.
_MAX_SUITE_NAME = 1000

_UNEXPLAINED = "the suite counts failures or errors, and none of its cases shows one"
_FAILURES = {"Timeout": Verdict.TIMED_OUT, **{str(verdict): verdict for verdict in model.FAILING}}
_STATUSES = {
    **dict.fromkeys(("fail", "failed", "failure", "error"), Verdict.FAILED),
    **dict.fromkeys(("disabled", "notrun"), Verdict.DISABLED),
    "skipped": Verdict.SKIPPED,
}


def read_junit(path: Path, id: str) -> CellResult:
    """Read another tool's JUnit file as the result of a cell with the given id."""
    tests = tuple(_distinct(_case_results(_parse(path), path.stem)))
    status, reason = _cell_status(tests, path)
    seconds = round(sum(result.seconds for result in tests), 3)
    return CellResult(id=id, axes={}, status=status, reason=reason, seconds=seconds, tests=tests)


def _parse(path: Path) -> JUnitXml:
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(_check_limits(_read_bytes(path)), True)
        root: Any = builder.close()
        return JUnitXml.fromroot(root)
    except _JUnitLimitExceeded as error:
        raise UsageError(f"{path} is beyond the limits for JUnit: {error}. Split it.") from None
    except JUnitXmlError:
        why = "its root is neither <testsuites> nor <testsuite>"
    except (expat.ExpatError, OSError, ValueError, LookupError) as error:
        why = str(error)
    raise UsageError(
        f"{path} cannot be read as JUnit: {why}. Give a run directory, or a whole JUnit file."
    )


class _JUnitLimitExceeded(Exception):
    """Raised when a JUnit file exceeds a limit, which the message names."""


def _read_bytes(path: Path) -> bytearray:
    """Read a file whole, because expat may rescan a long attribute for each piece that it gets."""
    content = bytearray()
    with path.open("rb") as file:
        # The size of a pipe shows only as it is read.
        while max(path.stat().st_size, len(content)) <= MAX_JUNIT_BYTES:
            if not (chunk := file.read(2**20)):
                return content
            content += chunk
    raise _JUnitLimitExceeded(f"it is larger than {MAX_JUNIT_BYTES // 10**6} MB")


def _check_limits(content: bytearray) -> bytearray:
    """Check the XML against the limits without building a tree, which takes far more memory."""
    elements = depth = 0

    def start(name: str, attributes: object) -> None:
        nonlocal elements, depth
        elements, depth = elements + 1, depth + 1
        if depth > MAX_NESTING:
            raise _JUnitLimitExceeded(f"its elements nest more than {MAX_NESTING} deep")
        if elements > MAX_ELEMENTS:
            raise _JUnitLimitExceeded(f"it has more than {MAX_ELEMENTS:,} elements")

    def end(name: str) -> None:
        nonlocal depth
        depth -= 1

    def doctype(name: str, system: object, public: object, has_own: int) -> None:
        if has_own:
            raise ValueError(
                "it has declarations in its DOCTYPE, such as entities, which are never expanded"
            )

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.StartDoctypeDeclHandler = doctype
    parser.Parse(content, True)
    return content


def _case_results(root: JUnitXml, name: str) -> Iterator[CaseResult]:
    """Yield the results of all suites, and a failure if one counts failures but shows none."""
    pending: list[tuple[Element, str]] = [(root, name)]
    unexplained: CaseResult | None = None
    any_failure = False
    while pending:
        suite, name = pending.pop()
        cases = [*suite.iterchildren(JUnitCase)]
        totals = attributes_of(suite)
        declared = _number(totals.failures) + _number(totals.errors)
        count = declared - sum(map(dialects.count_warnings, cases))
        expected = set(map(id, dialects.boost_lets_fail(cases, count)))
        results = [_result(case, name, may_fail=id(case) in expected) for case in cases]
        if own := failures_in(suite):
            results.append(_suite_failure(name, _message(own)))
        inner = [(s, (s.name or name)[:_MAX_SUITE_NAME]) for s in suite.iterchildren(JUnitSuite)]
        inner += [(s, name) for s in suite.iterchildren(JUnitXml)]
        pending += reversed(inner)
        has_failure = any(r.is_red or r.verdict is Verdict.FLAKY for r in results)
        any_failure |= has_failure
        if count > 0 and not has_failure and inner:
            unexplained = _suite_failure(name, _UNEXPLAINED, _output(suite))
        elif count > 0 and not has_failure:
            any_failure = True
            results.append(_suite_failure(name, _UNEXPLAINED, _output(suite)))
        yield from results
    if unexplained and not any_failure:
        yield unexplained


def _suite_failure(name: str, message: str, text: str = "") -> CaseResult:
    return CaseResult(binary=name, case=None, verdict=Verdict.FAILED, message=message, output=text)


def _result(case: JUnitCase, suite: str, *, may_fail: bool) -> CaseResult:
    text = attributes_of(case)
    owner = (text.classname or "").removeprefix(f"{suite}.")
    name = text.name if owner in ("", text.name) else f"{owner}.{text.name}"
    verdict, message = _outcome(case, may_fail=may_fail)
    last = CaseAttempt(verdict=verdict, seconds=_number(text.time), message=message)
    flaky = _attempts(case, FlakyFailure, FlakyError)
    reruns = _attempts(case, RerunFailure, RerunError)
    if flaky and verdict is Verdict.PASSED:
        verdict, message = Verdict.FLAKY, flaky[0].message
    return CaseResult(
        binary=suite,
        case=name if text.name else None,
        verdict=verdict,
        seconds=last.seconds,
        message=message,
        output=_output(case),
        attempts=(*flaky, last, *reruns) if flaky or reruns else (),
    )


def _outcome(case: JUnitCase, *, may_fail: bool) -> tuple[Verdict, str]:
    if failures := failures_in(case):
        first = failures[0]
        verdict = _FAILURES.get(first.type) or _FAILURES.get(first.message, Verdict.FAILED)
        is_expected = may_fail or dialects.catch2_lets_fail(case)
        return Verdict.EXPECTED_FAILURE if is_expected else verdict, _message(failures)
    if skips := [*case.iterchildren(Skipped)]:
        return dialects.verdict_of_skip(case, skips[0]), _message(skips)
    text = attributes_of(case)
    words = ((word or "").lower() for word in (text.status, text.result))
    return next((_STATUSES[word] for word in words if word in _STATUSES), Verdict.PASSED), ""


def _attempts(case: JUnitCase, *kinds: type[Result]) -> list[CaseAttempt]:
    return [
        CaseAttempt(verdict=Verdict.FAILED, message=_message([each]), output=_output(each))
        for kind in kinds
        for each in case.iterchildren(kind)
    ]


def _message(details: Sequence[Result]) -> str:
    """Join the messages of some results. Tools put one in the attribute, the text or both."""
    parts = []
    for detail in details:
        head, text = (detail.message or "").strip(), (detail.text or "").strip()
        parts += [text] if head in text else [head, text]
    return "\n".join(filter(None, parts))


def _output(element: Element) -> str:
    streams = [*element.iterchildren(SystemOut), *element.iterchildren(SystemErr)]
    return "\n".join(stream.text for stream in streams if stream.text)


def _number(text: str | None) -> float:
    try:
        # With a point in the number, a comma groups thousands. Otherwise it is a decimal comma.
        number = float((text or "").replace(",", "" if "." in (text or "") else "."))
    except ValueError:
        return 0.0
    return number if math.isfinite(number) and 0 < number < 1e9 else 0.0


def _distinct(results: Iterator[CaseResult]) -> Iterator[CaseResult]:
    """Number the results that share a name, because a run has one result for each name."""
    taken: set[tuple[str, str | None]] = set()
    seen: Counter[tuple[str, str | None]] = Counter()
    for result in results:
        key = first = result.binary, result.case
        while key in taken:
            seen[first] += 1
            key = result.binary, f"{result.case or result.binary} ({seen[first] + 1})"
        taken.add(key)
        yield result if key == first else structs.replace(result, case=key[1])


def _cell_status(tests: Sequence[CaseResult], path: Path) -> tuple[CellStatus, str | None]:
    """Return the status of the cell that has these results, and the reason for it."""
    if not tests:
        advice = "See why the tool that wrote it ran none."
        return CellStatus.FAILED, f"{path} holds no test case. {advice}"
    if failures := model.count_failures(tests):
        return CellStatus.FAILED, failures
    if all(result.verdict in model.NOT_EXERCISED for result in tests):
        return CellStatus.BUILT, "no case ran"
    if not_run := sum(result.verdict is Verdict.NOT_RUN for result in tests):
        return CellStatus.BUILT, f"{model.counted(not_run, 'case')} did not run"
    return CellStatus.PASSED, None
