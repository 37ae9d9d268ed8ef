"""Writes one JUnit file for a run, with a suite for each cell and a test case for each result."""

import html
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite
from junitparser.xunit2 import FlakyFailure, InterimResult, RerunFailure

from harness.model import results as model
from harness.model.results import CaseAttempt, CaseResult, CellResult, CellStatus, Run, Verdict
from harness.report.text import one_line, printable, truncate_middle
from harness.system.files import replacing

SKIPPED = model.NOT_EXERCISED | {Verdict.EXPECTED_FAILURE}
# GitLab reads with libxml2, which refuses a whole file if one text has ten million bytes.
MAX_TEXT = 1_000_000
_MAX_ATTRIBUTE = 4000

_Outcome = Error | Failure | Skipped


class JUnitSuiteContent(NamedTuple):
    """The content of one `<testsuite>`, which normally stands for one cell."""

    name: str
    properties: Sequence[tuple[str, str]] = ()
    results: Sequence[CaseResult] = ()
    error: tuple[str, str] | None = None
    """This is a label and a text. Without it, a cell that ran nothing would look green."""


class JUnitTotals(NamedTuple):
    """The totals that a `<testsuite>` has as its attributes."""

    tests: int
    failures: int
    errors: int
    skipped: int
    seconds: float


def write_junit(run: Run, path: Path) -> None:
    """Write all the results of a run to one JUnit file."""
    suites = [(s, counts_of(s.results, errors=bool(s.error))) for s in suites_of(run)]
    with open_document(path, [counts for _, counts in suites], run.seconds) as file:
        for suite, counts in suites:
            file.write(suite_start(suite, counts) + error_element(suite, MAX_TEXT))
            # Cases are written one at a time, because their elements may not all fit in memory.
            for name, result in with_unique_names(suite.results):
                file.write(case_element(suite, name, result, MAX_TEXT))
            file.write(b"</testsuite>")


def suites_of(run: Run) -> list[JUnitSuiteContent]:
    """Return a suite for each cell, and one for the harness's errors if no cell shows an error."""
    suites = []
    for cell in run.cells:
        error = (cell.status, cell.reason or "") if _is_error(cell, run) else None
        suites.append(JUnitSuiteContent(cell.id, [*_properties(cell)], cell.tests, error))
    if run.errors and not any(suite.error for suite in suites):
        suites.append(JUnitSuiteContent("harness", error=("error", "\n".join(run.errors))))
    return suites


def counts_of(results: Sequence[CaseResult], *, errors: int) -> JUnitTotals:
    """Add up a suite's results, and the given number of errors."""
    return JUnitTotals(
        tests=len(results) + errors,
        failures=sum(result.is_red for result in results),
        errors=int(errors),
        skipped=sum(result.verdict in SKIPPED for result in results),
        seconds=sum(result.seconds for result in results),
    )


@contextmanager
def open_document(path: Path, counts: Sequence[JUnitTotals], seconds: float) -> Iterator[BinaryIO]:
    """Write the root element for suites with these totals, and yield the file for the suites."""
    root = JUnitXml("harness")
    # The totals are set one by one, because Jenkins' schema allows no `skipped` on the root.
    root.tests = sum(each.tests for each in counts)
    root.failures = sum(each.failures for each in counts)
    root.errors = sum(each.errors for each in counts)
    root.time = round(seconds, 3)
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(b'<?xml version="1.0" encoding="utf-8"?>\n')
        file.write(_strip_end_tag(root.tostring(), b"</testsuites>"))
        yield file
        file.write(b"</testsuites>\n")


def suite_start(suite: JUnitSuiteContent, counts: JUnitTotals) -> bytes:
    """Return a suite's start tag and its properties."""
    xml = TestSuite(one_line(suite.name))
    for name, value in suite.properties:
        xml.add_property(name, one_line(value[:_MAX_ATTRIBUTE]))
    xml.tests, xml.failures, xml.errors, xml.skipped, _ = counts
    xml.time = round(counts.seconds, 3)
    return _strip_end_tag(xml.tostring(), b"</testsuite>")


def _strip_end_tag(text: bytes, end: bytes) -> bytes:
    """Remove the end tag from an element's XML, so that children can follow."""
    return text.removesuffix(end) if text.endswith(end) else text[:-2].rstrip() + b">"


def with_unique_names(results: Iterable[CaseResult]) -> Iterator[tuple[str, CaseResult]]:
    """Yield each result with a unique name, because GitLab keeps only one case of each name."""
    taken: dict[str, set[str]] = {}
    for result in results:
        names = taken.setdefault(_attribute(result.binary), set())
        name = wanted = _attribute(result.case or result.binary)
        number = 1
        while name in names:
            number += 1
            name = f"{wanted} ({number})"
        names.add(name)
        yield name, result


def _attribute(name: str) -> str:
    return one_line(name[:_MAX_ATTRIBUTE])


def case_element(suite: JUnitSuiteContent, name: str, result: CaseResult, max_text: int) -> bytes:
    """Return the XML of one result, with each text cut to about `max_text` characters."""
    if result.verdict is Verdict.PASSED and not result.output:
        # Nearly all cases are like this, and building an element takes longer than running a case.
        name, owner = html.escape(name), _escaped_class(suite.name, result.binary)
        line = f'<testcase name="{name}" classname="{owner}" time="{result.seconds:.3f}"/>\n'
        return line.encode()
    case = _case(_class_name(suite.name, result.binary), name, result, max_text)
    return b"%s\n" % case.tostring()


def error_element(suite: JUnitSuiteContent, max_text: int) -> bytes:
    """Return the XML of a test case that stands for a suite's error, if it has one."""
    if not suite.error:
        return b""
    # Jenkins splits a class from its package at the last dot, which must not be one of the id's.
    case = TestCase(suite.error[0], _class_name(suite.name, "(cell)"), 0.0)
    case.result = [_outcome(Error, *suite.error, max_text)]
    return b"%s\n" % case.tostring()


def _class_name(cell: str, binary: str) -> str:
    # GitLab does not show suites, so the class name includes the cell.
    return f"{one_line(cell)}.{_attribute(binary)}"


@lru_cache(256)
def _escaped_class(cell: str, binary: str) -> str:
    return html.escape(_class_name(cell, binary))


def _is_error(cell: CellResult, run: Run) -> bool:
    """Return whether a cell went wrong in a way that none of its cases shows."""
    if cell.status is CellStatus.FAILED:
        return not any(result.is_red for result in cell.tests)
    if cell.status is CellStatus.UNAVAILABLE:
        return bool(run.errors)
    return cell.status in model.BROKEN or cell.status is CellStatus.INTERRUPTED


def _properties(cell: CellResult) -> Iterator[tuple[str, str]]:
    yield "status", cell.status
    if cell.reason:
        yield "reason", cell.reason
    yield from ((f"axis.{axis}", str(value)) for axis, value in cell.axes.items())
    if toolchain := cell.toolchain:
        yield "compiler", f"{toolchain.compiler} {toolchain.version}"
        yield from ((n, v) for n, v in (("cuda", toolchain.cuda), ("sdk", toolchain.sdk)) if v)
    yield from (("device", str(device)) for device in cell.devices)


def _case(classname: str, name: str, result: CaseResult, max_text: int) -> TestCase:
    case = TestCase(name, classname, round(result.seconds, 3))
    if result.is_red or result.verdict in SKIPPED:
        kind = Failure if result.is_red else Skipped
        case.result = [_outcome(kind, result.verdict, result.message, max_text)]
    failures = [attempt for attempt in result.attempts if attempt.verdict in model.FAILING]
    if result.verdict is Verdict.FLAKY:
        case.extend(_attempt(FlakyFailure, attempt, max_text) for attempt in failures)
    elif result.is_red:
        case.extend(_attempt(RerunFailure, attempt, max_text) for attempt in failures[1:])
    if result.output:
        case.system_out = _clip(result.output, max_text)
    return case


def _attempt(kind: type[InterimResult], attempt: CaseAttempt, max_text: int) -> InterimResult:
    text = _clip(attempt.message, max_text) or attempt.verdict
    interim = kind(text[:_MAX_ATTRIBUTE], attempt.verdict)
    interim.stack_trace = text
    if attempt.output:
        interim.system_out = _clip(attempt.output, max_text)
    return interim


def _outcome(kind: type[_Outcome], label: str, message: str, max_text: int) -> _Outcome:
    text = _clip(message, max_text) if message.strip() else label
    detail = kind(text[:_MAX_ATTRIBUTE], label)
    detail.text = text  # Jenkins shows the attribute, and GitLab the text.
    return detail


def _clip(text: str, max_text: int) -> str:
    return printable(truncate_middle(text, max_text))
