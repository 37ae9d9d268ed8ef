"""Narrows a plan to what failed in an earlier run."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from harness.engine.planning import Plan
from harness.model.errors import UsageError, suggest
from harness.model.results import LEFT_OUT, NOT_EXERCISED, RED, Cause, CellResult, Run, Status
from harness.record.folder import JOURNAL, LATEST, REPORTS, followed
from harness.record.journal import read_events, read_run
from harness.system.files import real
from harness.testing.selection import Named


def last_run(report: Path | None) -> Path:
    """The run that `report` is about to replace, else the latest."""
    for folder in filter(None, [report, LATEST]):
        if (folder / JOURNAL).is_file():
            return folder
    raise UsageError(f"--last-failed: there is no run at {LATEST}. Name one with --failed-in RUN.")


def only_failures(
    plan: Plan, folder: Path, *, look_back: bool = False
) -> tuple[Plan, dict[str, Named]]:
    """Keep the cells that were red or did not finish, and name their cases. A broken one has all.

    With `look_back`, a run in which no case ran gives way to the last one in which some did.
    """
    earlier = _last_tested(folder) if look_back else {c.id: c for c in read_run(folder).cells}
    if plan.cells and not any(cell.id in earlier for cell in plan.cells):
        first = plan.cells[0].id
        hint = suggest(first, earlier) if earlier else "It is an empty shard. Give another run."
        raise UsageError(f"the run in {folder} has none of these cells, such as {first}. {hint}")
    red = {id for id, cell in earlier.items() if cell.status in {*RED, Status.INTERRUPTED}}
    named: dict[str, Named] = {}
    for id, cell in earlier.items():
        cases: dict[str, set[str | None]] = {}
        for result in cell.tests:
            if result.is_red or result.cause in (Cause.FIXTURE, Cause.INTERRUPTED):
                cases.setdefault(result.binary, set()).add(result.case)
            for binary in result.fails_after:  # Without these, it would pass.
                cases.setdefault(binary, set()).add(None)
        if cases and cell.status is not Status.BUILD_FAILED:
            named[id] = cases
    return replace(plan, cells=tuple(c for c in plan.cells if c.id in red or c.id in named)), named


def _last_tested(folder: Path) -> dict[str, CellResult]:
    """Return the cells of the last run that had tests, amended by the runs that followed it."""
    untested: list[CellResult] = []
    cells: dict[str, CellResult] = {}
    for run in _latest_first(folder):
        if any(test.verdict not in NOT_EXERCISED for cell in run.cells for test in cell.tests):
            cells = {cell.id: cell for cell in run.cells}
            break
        untested += run.cells
    for cell in reversed(untested):
        known = cells.get(cell.id)
        is_unknown = not known or known.status in LEFT_OUT
        # Nothing shows that such a cell passes, so it runs whole, like one that did not finish.
        if cell.status in RED or (is_unknown and cell.status not in LEFT_OUT):
            cell = structs.replace(cell, status=Status.INTERRUPTED, tests=())
        elif known:
            continue
        cells[cell.id] = cell
    return cells


def _latest_first(folder: Path) -> Iterator[Run]:
    """Yield the folder's run, and after the latest run the earlier ones of its project."""
    yield (last := read_run(folder))
    if folder != LATEST:
        return
    starts = {}
    for other in {*map(real, REPORTS.iterdir())} - {real(followed(folder))}:
        with suppress(UsageError, OSError):  # It is no run folder.
            started, _ = read_events(other)
            if started.source.path == last.source.path and started.at <= last.started:
                starts[other] = started.at
    yield from map(read_run, sorted(starts, key=starts.__getitem__, reverse=True))
