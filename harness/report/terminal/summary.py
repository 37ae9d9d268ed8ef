"""Prints a plan, or the summary of a finished run, on the terminal."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from rich.console import Console
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from harness.model import results as model
from harness.model.results import CellResult, CellStatus, PlannedCell, Run, counted, tally
from harness.report.analysis.comparison import describe_comparison
from harness.report.analysis.coverage import describe_coverage
from harness.report.analysis.debug_command import debug_command, is_built_here
from harness.report.analysis.evidence import describe_unbuilt, failure_evidence, reproduce_command
from harness.report.analysis.headline import (
    cells_meant_to_be_tested,
    grid_by_standard,
    why_incomplete,
)
from harness.report.terminal.changes import change_summary
from harness.report.terminal.comparison import comparison_paragraphs
from harness.report.terminal.findings import finding_paragraphs
from harness.report.text import case_name, error_line, one_line, printable, quoted_line, status_text
from harness.results import HTML_REPORT, JUNIT, REDACTED
from harness.system.process import command_line

_Cells = Sequence[PlannedCell]

_CASES_SHOWN = 5
_LINES_SHOWN = 12
_NOT_TESTED = CellStatus.EXCLUDED, CellStatus.UNAVAILABLE, CellStatus.INTERRUPTED, CellStatus.BUILT
_CELLS_NAMED = 4
_MIN_SAVING, _MIN_FRACTION_SAVED = 1.0, 0.1


def print_plan(console: Console, cells: _Cells, errors: Iterable[str], omitted: _Cells) -> None:
    """Print each cell of a plan with its status, and then the notes, errors and totals."""
    width = max((len(cell.id) for cell in cells), default=0)
    described = cache(describe_toolchain)
    # The rows are segments, because rich would take seconds to lay out a large matrix.
    styles = {status: console.get_style(status_text(status).style) for status in CellStatus}
    rows = []
    for cell in cells:
        detail = one_line(cell.reason or (described(cell.toolchain) if cell.toolchain else ""))
        status = Segment(f"{cell.status:{len(CellStatus.UNAVAILABLE)}}", styles[cell.status])
        rows += [Segment(f"{cell.id:{width}}  "), status, Segment(f"  {detail}\n")]
    console.print(Segments(rows), end="")
    console.print()
    for line in [*_notes(cells), *map(error_line, errors)]:
        console.print(line)
    print_omitted(console, omitted)
    console.print(f"{counted(len(cells), 'cell')}: {_statuses(cells)}")


def _statuses(cells: _Cells) -> str:
    return tally(cell.status for cell in cells) or "there is nothing to run"


def print_omitted(console: Console, omitted: _Cells) -> None:
    """Print how many cells --pairwise left out, if it left out any."""
    if omitted:
        console.print(f"--pairwise left out {counted(len(omitted), 'cell')}: {_statuses(omitted)}")


def describe_toolchain(toolchain: model.Toolchain) -> str:
    """Describe a toolchain in one line, with what a run would install for it."""
    programs = [(f"{toolchain.compiler} {toolchain.version}", toolchain.cxx)]
    programs += [(f"CUDA {toolchain.cuda}", toolchain.device_compiler)] if toolchain.cuda else []
    programs += [(f"SDK {toolchain.sdk}", toolchain.device_compiler)] if toolchain.sdk else []
    text = ", ".join(f"{name} ({path})" if path else name for name, path in programs)
    return text + (f"; will install {', '.join(toolchain.installs)}" if toolchain.installs else "")


def print_run(console: Console, run: Run) -> None:
    """Print a run's grid, notes, failures, changes, findings and totals."""
    if run.cells:
        console.print()
        console.print(_grid(run.cells), soft_wrap=False)
    remarks = [*_reasons(run), *_notes(run.cells), *map(error_line, run.errors)]
    if run.narrowed and not run.comparison:
        remarks.append(Text("note: only some of the cases were asked for"))
    shown_in: dict[tuple[str, str], str] = {}
    red = [list(_explain(cell, run, shown_in)) for cell in run.cells if cell.status in model.RED]
    found = [*comparison_paragraphs(run), *finding_paragraphs(run)]
    for paragraph in filter(None, [remarks, *red, change_summary(run), *found, [*_totals(run)]]):
        console.print()
        console.print(*paragraph, sep="\n")


def _grid(cells: Sequence[CellResult]) -> Table:
    standards, rows = grid_by_standard(cells)
    table = Table("", *standards, box=None, pad_edge=False)
    for label, row in rows.items():
        table.add_row(label, *(status_text(row[s]) if s in row else "" for s in standards))
    return table


def _explain(cell: CellResult, run: Run, shown_in: dict[tuple[str, str], str]) -> Iterator[Text]:
    """Yield the lines that explain a red cell.

    `shown_in` names the cell under which each failure's evidence was printed, to avoid repeats.
    """
    yield Text.assemble((one_line(cell.id), "bold"), " ", status_text(cell.status))
    yield from _quote_lines(cell.reason or "")
    failures = [result for result in cell.tests if result.is_red]
    for result in failures[:_CASES_SHOWN]:
        suffix = ", unconfirmed" if result.unconfirmed else ""
        yield from _quote_lines(f"{result.verdict}{suffix}: {case_name(result)}")
        if result is failures[0]:
            text = failure_evidence(result, _LINES_SHOWN - 1)
            where = shown_in.setdefault((case_name(result), text), cell.id)
            is_new = where == cell.id or "\n" not in text
            yield from _quote_lines(text if is_new else f"as in {where}", indent="  ")
    if unconfirmed := next((result for result in failures if result.unconfirmed), None):
        yield from _quote_lines(unconfirmed.message.rpartition("\n")[2])
    if more := failures[_CASES_SHOWN:]:
        yield Text(f"  and {len(more)} more, in {Path(run.folder, JUNIT)}")
    yield from (Text(f"  {label}: {names}") for label, names in describe_unbuilt(cell).items())
    if cell.log:
        yield Text(f"  log: {Path(run.folder, cell.log)}")
    first = failures[0] if failures and cell.status is CellStatus.FAILED else None
    if command := reproduce_command(run, cell, first):
        yield Text(f"  reproduce: {command}")
    if command and REDACTED in command:
        hint = f"{REDACTED} hides a possible secret. Fill it in before you run this."
        yield Text(f"  ({hint})", "dim")
    if failures and (command := debug_command(run, cell, failures[0], run.folder)):
        yield Text(f"  {'debug' if is_built_here(cell) else 'then debug'}: {command}")


def _quote_lines(text: str, indent: str = "") -> Iterator[Text]:
    lines = printable(text).split("\n")
    yield from (quoted_line(line[:1000], indent) for line in lines[:_LINES_SHOWN])
    if len(lines) > _LINES_SHOWN:
        yield quoted_line("...", indent)


def _notes(cells: _Cells) -> Iterator[Text]:
    return _group_remarks("note", ((cell.id, note) for cell in cells for note in cell.notes))


def _reasons(run: Run) -> Iterator[Text]:
    """Yield why cells were not tested in full, and which cases were not run or were flaky."""
    cells = cells_meant_to_be_tested(run)
    for status in _NOT_TESTED:
        reasons = [(cell.id, cell.reason or "") for cell in cells if cell.status is status]
        title = "built, not passed" if status is CellStatus.BUILT else status
        yield from _group_remarks(title, reasons)
    unregistered = {
        (cell.id, f"{result.binary}: {result.message}"): None
        for cell in cells
        for result in cell.tests
        if result.cause is model.NotRunCause.UNREGISTERED
    }
    yield from _group_remarks("not run", unregistered)
    flaky = [
        (cell.id, f"{case_name(result)}: {result.message.partition(chr(10))[0]}")
        for cell in cells
        for result in [r for r in cell.tests if r.verdict is model.Verdict.FLAKY][:_CASES_SHOWN]
    ]
    yield from _group_remarks("flaky", flaky)


def _group_remarks(label: str, remarks: Iterable[tuple[str, str]]) -> Iterator[Text]:
    """Yield each remark once, followed by the cells that it is about."""
    cells: dict[str, list[str]] = {}
    for cell, remark in remarks:
        cells.setdefault(remark, []).append(cell)
    for remark, ids in cells.items():
        yield Text.assemble((f"{label}: ", "yellow"), one_line(remark))
        yield Text(f"  in {model.list_names(ids, _CELLS_NAMED)}", "dim")


def _split_saving(run: Run) -> float:
    """Return how much sooner the last cell would have ended, or 0 if that is not worth saying."""
    ends = [(c.stages[-1].start + c.stages[-1].seconds, c) for c in run.cells if c.stages]
    last = max((end for end, _ in ends), default=0.0)
    saving = last - max((end - cell.split_saving for end, cell in ends), default=0.0)
    return saving if saving >= max(_MIN_SAVING, _MIN_FRACTION_SAVED * run.seconds) else 0.0


def _totals(run: Run) -> Iterator[Text]:
    verdicts = [result.verdict for cell in run.cells for result in cell.tests]
    statuses = _statuses(run.cells)
    yield Text(f"{counted(len(run.cells), 'cell')} in {run.seconds:.0f} s: {statuses}", "bold")
    if verdicts:
        yield Text(f"{counted(len(verdicts), 'case')}: {tally(verdicts)}", "bold")
    if comparison := run.comparison:
        style = "bold red" if comparison.regression_count else "bold"
        yield Text(f"comparison: {describe_comparison(comparison)}", style)
    if coverage := run.coverage:
        style = "bold" if coverage.complete else "yellow"
        yield Text(f"coverage: {one_line(describe_coverage(run))}", style)
        yield from (Text(f"  {one_line(gap)}") for gap in coverage.gaps)
    used = (c for c in run.cells if any(r.verdict not in model.NOT_EXERCISED for r in c.tests))
    for device in dict.fromkeys(str(each) for cell in used for each in cell.devices):
        yield Text(f"device: {one_line(device)}")
    if saving := _split_saving(run):
        yield Text(
            f"--split would have saved about {saving:.0f} s, by spreading each binary's cases "
            "over the cores. For one binary, write split = true in a [[tests]] rule."
        )
    if run.exit_code == model.INCOMPLETE:
        yield Text(f"incomplete: {why_incomplete(run)}", "bold red")
    elif run.signalled and all(cell.status is not CellStatus.INTERRUPTED for cell in run.cells):
        yield Text("interrupted: every cell finished, but the run itself did not", "bold red")
    repeatable = (cell for cell in run.cells if cell.axes and cell.command != ())
    if not run.triage and any(cell.status in model.RED for cell in repeatable):
        yield Text(f"find the causes: {command_line(['harness', 'triage', run.folder])}")
    # A run that was killed has only its journal.
    page = Path(run.folder, HTML_REPORT)
    yield Text(f"report: {page if page.exists() else run.folder}")
