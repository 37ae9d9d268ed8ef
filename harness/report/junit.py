"""One JUnit file for a run: a suite per cell, a test case per result."""

from collections.abc import Iterator
from pathlib import Path

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from harness.model.results import (
    BROKEN,
    FAILING,
    NOT_EXERCISED,
    CaseResult,
    CellResult,
    Run,
    Status,
)
from harness.report.text import one_line, printable
from harness.system.files import replacing


def write_junit(run: Run, path: Path) -> None:
    suites = [_suite(cell, run) for cell in run.cells]
    root = JUnitXml("harness")
    root.extend(suites)
    # Set one by one, since Jenkins' strict schema allows no `skipped` on the root.
    root.tests = sum(suite.tests for suite in suites)
    root.failures = sum(suite.failures for suite in suites)
    root.errors = sum(suite.errors for suite in suites)
    root.time = run.seconds
    with replacing(path) as draft:
        root.write(str(draft))


def _suite(cell: CellResult, run: Run) -> TestSuite:
    suite = TestSuite(cell.id)
    for name, value in _properties(cell):
        suite.add_property(name, one_line(value))
    cases = [_case(cell, result) for result in cell.tests]
    if _is_error(cell, run):
        # Otherwise a cell that ran nothing would look like one in which nothing failed.
        case = TestCase(cell.status, cell.id, 0.0)
        case.result = [_detail(Error, cell.status, cell.reason or "")]
        cases.append(case)
    suite.extend(cases)
    suite.update_statistics()
    return suite


def _is_error(cell: CellResult, run: Run) -> bool:
    if cell.status is Status.FAILED:
        return not any(result.verdict in FAILING for result in cell.tests)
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
        if toolchain.cuda:
            yield "cuda", toolchain.cuda
    yield from (("device", f"{d.name}, driver {d.driver}") for d in cell.devices)


def _case(cell: CellResult, result: CaseResult) -> TestCase:
    # GitLab keeps one of equally named cases and shows no suites, so the cell is in the class.
    classname = one_line(f"{cell.id}.{result.binary}")
    case = TestCase(one_line(result.case or result.binary), classname, round(result.seconds, 3))
    if result.verdict in FAILING:
        case.result = [_detail(Failure, result.verdict, result.message)]
    elif result.verdict in NOT_EXERCISED:
        case.result = [_detail(Skipped, result.verdict, result.message)]
    if result.output:
        case.system_out = printable(result.output)
    return case


def _detail(
    kind: type[Error | Failure | Skipped], label: str, message: str
) -> Error | Failure | Skipped:
    text = printable(message) or label
    detail = kind(text, label)
    detail.text = text  # Jenkins shows the attribute, and GitLab the text.
    return detail
