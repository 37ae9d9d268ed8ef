"""One JUnit file for a run: a suite per cell, a test case per result."""

import html
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite
from junitparser.xunit2 import FlakyFailure, InterimResult, RerunFailure

from harness.model.results import (
    BROKEN,
    FAILING,
    NOT_EXERCISED,
    Attempt,
    CaseResult,
    CellResult,
    Run,
    Status,
    Verdict,
)
from harness.report.text import both_ends, one_line, printable
from harness.system.files import replacing

SKIPPED = NOT_EXERCISED | {Verdict.EXPECTED_FAILURE}
# libxml2, which GitLab reads with, refuses a whole file for one text of ten million bytes.
LONGEST = 1_000_000
_LONGEST_ATTRIBUTE = 4000


class Suite(NamedTuple):
    name: str
    properties: Sequence[tuple[str, str]] = ()
    results: Sequence[CaseResult] = ()
    error: tuple[str, str] | None = None
    """A label and a text. Without it, a cell that ran nothing would look like a green one."""


class Counts(NamedTuple):
    tests: int
    failures: int
    errors: int
    skipped: int
    seconds: float


def write_junit(run: Run, path: Path) -> None:
    counted = [(s, counts_of(s.results, errors=bool(s.error))) for s in suites_of(run)]
    with document(path, [counts for _, counts in counted], run.seconds) as file:
        for suite, counts in counted:
            file.write(opening(suite, counts) + error_element(suite, LONGEST))
            # One at a time, since a run may have more than fit in memory as elements.
            file.writelines(element(suite, *each, LONGEST) for each in named(suite.results))
            file.write(b"</testsuite>")


def suites_of(run: Run) -> list[Suite]:
    suites = []
    for cell in run.cells:
        error = (cell.status, cell.reason or "") if _is_error(cell, run) else None
        suites.append(Suite(cell.id, [*_properties(cell)], cell.tests, error))
    if run.errors and not any(suite.error for suite in suites):
        suites.append(Suite("harness", error=("error", "\n".join(run.errors))))
    return suites


def counts_of(results: Sequence[CaseResult], *, errors: int) -> Counts:
    return Counts(
        tests=len(results) + errors,
        failures=sum(result.is_red for result in results),
        errors=int(errors),
        skipped=sum(result.verdict in SKIPPED for result in results),
        seconds=sum(result.seconds for result in results),
    )


@contextmanager
def document(path: Path, counts: Sequence[Counts], seconds: float) -> Iterator[BinaryIO]:
    """Yields the file, for the suites that have these counts."""
    root = JUnitXml("harness")
    # Set one by one, since Jenkins' strict schema allows no `skipped` on the root.
    root.tests = sum(each.tests for each in counts)
    root.failures = sum(each.failures for each in counts)
    root.errors = sum(each.errors for each in counts)
    root.time = round(seconds, 3)
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(b'<?xml version="1.0" encoding="utf-8"?>\n')
        file.write(_left_open(root.tostring(), b"</testsuites>"))
        yield file
        file.write(b"</testsuites>\n")


def opening(suite: Suite, counts: Counts) -> bytes:
    made = TestSuite(one_line(suite.name))
    for name, value in suite.properties:
        made.add_property(name, one_line(value[:_LONGEST_ATTRIBUTE]))
    made.tests, made.failures, made.errors, made.skipped, _ = counts
    made.time = round(counts.seconds, 3)
    return _left_open(made.tostring(), b"</testsuite>")


def _left_open(text: bytes, end: bytes) -> bytes:
    return text.removesuffix(end) if text.endswith(end) else text[:-2].rstrip() + b">"


def named(results: Iterable[CaseResult]) -> Iterator[tuple[str, CaseResult]]:
    """GitLab keeps one of equally named cases, so those that would be written alike get numbers."""
    taken: dict[str, set[str]] = {}
    for result in results:
        names = taken.setdefault(_short(result.binary), set())
        name = wanted = _short(result.case or result.binary)
        number = 1
        while name in names:
            number += 1
            name = f"{wanted} ({number})"
        names.add(name)
        yield name, result


def _short(name: str) -> str:
    return one_line(name[:_LONGEST_ATTRIBUTE])


def element(suite: Suite, name: str, result: CaseResult, longest: int) -> bytes:
    """No text in it has many more than `longest` characters."""
    if result.verdict is Verdict.PASSED and not result.output:
        # Nearly all are like this, and making an element takes longer than running one.
        name, owner = html.escape(name), _escaped_class(suite.name, result.binary)
        line = f'<testcase name="{name}" classname="{owner}" time="{result.seconds:.3f}"/>\n'
        return line.encode()
    text: bytes = _case(_class(suite.name, result.binary), name, result, longest).tostring()
    return text + b"\n"


def error_element(suite: Suite, longest: int) -> bytes:
    if not suite.error:
        return b""
    # Jenkins splits a class from its package at the last dot, which must not be one of the id's.
    case = TestCase(suite.error[0], _class(suite.name, "(cell)"), 0.0)
    case.result = [_detail(Error, *suite.error, longest)]
    text: bytes = case.tostring()
    return text + b"\n"


def _class(cell: str, binary: str) -> str:
    # GitLab shows no suites, so the cell is in the class.
    return f"{one_line(cell)}.{_short(binary)}"


@lru_cache(256)
def _escaped_class(cell: str, binary: str) -> str:
    return html.escape(_class(cell, binary))


def _is_error(cell: CellResult, run: Run) -> bool:
    if cell.status is Status.FAILED:
        return not any(result.is_red for result in cell.tests)
    if cell.status is Status.UNAVAILABLE:
        return bool(run.errors)
    return cell.status in BROKEN or cell.status is Status.INTERRUPTED


def _properties(cell: CellResult) -> Iterator[tuple[str, str]]:
    yield "status", cell.status
    if cell.reason:
        yield "reason", cell.reason
    yield from ((f"axis.{axis}", str(value)) for axis, value in cell.axes.items())
    if toolchain := cell.toolchain:
        yield "compiler", f"{toolchain.compiler} {toolchain.version}"
        yield from ((n, v) for n, v in (("cuda", toolchain.cuda), ("sdk", toolchain.sdk)) if v)
    yield from (("device", str(device)) for device in cell.devices)


def _case(classname: str, name: str, result: CaseResult, longest: int) -> TestCase:
    case = TestCase(name, classname, round(result.seconds, 3))
    if result.is_red:
        case.result = [_detail(Failure, result.verdict, result.message, longest)]
    elif result.verdict in SKIPPED:
        case.result = [_detail(Skipped, result.verdict, result.message, longest)]
    failures = [attempt for attempt in result.attempts if attempt.verdict in FAILING]
    if result.verdict is Verdict.FLAKY:
        case.extend(_interim(FlakyFailure, attempt, longest) for attempt in failures)
    elif result.is_red:
        case.extend(_interim(RerunFailure, attempt, longest) for attempt in failures[1:])
    if result.output:
        case.system_out = _clipped(result.output, longest)
    return case


def _interim(kind: type[InterimResult], attempt: Attempt, longest: int) -> InterimResult:
    text = _clipped(attempt.message, longest) or attempt.verdict
    interim = kind(text[:_LONGEST_ATTRIBUTE], attempt.verdict)
    interim.stack_trace = text
    if attempt.output:
        interim.system_out = _clipped(attempt.output, longest)
    return interim


def _detail(
    kind: type[Error | Failure | Skipped], label: str, message: str, longest: int
) -> Error | Failure | Skipped:
    text = _clipped(message, longest) if message.strip() else label
    detail = kind(text[:_LONGEST_ATTRIBUTE], label)
    detail.text = text  # Jenkins shows the attribute, and GitLab the text.
    return detail


def _clipped(text: str, longest: int) -> str:
    return printable(both_ends(text, longest))
