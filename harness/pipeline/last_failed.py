"""Narrows a plan to what failed in an earlier run."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from harness.model.errors import UsageError, suggest_spelling
from harness.model.results import (
    LEFT_OUT,
    NOT_EXERCISED,
    RED,
    CellResult,
    CellStatus,
    NotRunCause,
    SourceRevision,
)
from harness.pipeline.planning import Plan
from harness.results import JOURNAL, LATEST, REPORTS, read_events, read_run, resolve_run_directory
from harness.system import git
from harness.system.files import real
from harness.testing import CasesByBinary


def last_runs(report: Path | None, source: Path) -> list[Path]:
    """Return the run that `report` is about to replace, else the project's runs, latest first."""
    named = (
        each
        for each in (report, LATEST)
        if each and (resolve_run_directory(each) / JOURNAL).is_file()
    )
    if not (directory := next(named, None)):
        raise UsageError(
            f"--last-failed: there is no run at {LATEST}. Name one with --failed-in RUN."
        )
    last, _ = read_events(directory)
    runs = [directory] if _is_of(last.source, source) else []
    if directory == LATEST:
        runs += _others_of(source, until=last.at if runs else math.inf)
    if not runs:
        raise UsageError(
            f"--last-failed: the run in {directory} is of {last.source.path}, and not of {source}. "
            "Run the project without --last-failed, or name one of its runs with --failed-in RUN."
        )
    return runs


def _others_of(source: Path, until: float) -> list[Path]:
    """Return the project's runs under `reports/`, but for the latest run, the newest first."""
    starts = {}
    directories = {real(each): each for each in REPORTS.iterdir() if each != LATEST}
    directories.pop(real(resolve_run_directory(LATEST)), None)
    for directory in directories.values():
        with suppress(UsageError, OSError):  # It is no run directory.
            started, _ = read_events(directory)
            if started.at <= until and _is_of(started.source, source):
                starts[directory] = started.at
    return sorted(starts, key=starts.__getitem__, reverse=True)


def _is_of(recorded: SourceRevision, source: Path) -> bool:
    """Tell whether a run is of the project, which may have been checked out elsewhere since."""
    path = Path(recorded.path)
    if os.path.lexists(path) or path == source:
        return real(path) == real(source)
    if not recorded.commit or path.name != source.name:
        return False
    return git.ask(source, "cat-file", "-e", "--", recorded.commit).ok


def only_failures(
    plan: Plan, runs: Sequence[Path], *, look_back: bool = False
) -> tuple[Plan, dict[str, CasesByBinary]]:
    """Keep the cells that were red or did not finish, and name their cases. A broken one has all.

    The first of `runs` decides. With `look_back`, one in which no case ran gives way to the next.
    """
    directory = runs[0]
    earlier = _last_tested(runs) if look_back else {c.id: c for c in read_run(directory).cells}
    if plan.cells and not any(cell.id in earlier for cell in plan.cells):
        first = plan.cells[0].id
        hint = (
            suggest_spelling(first, earlier)
            if earlier
            else "It is an empty shard. Give another run."
        )
        raise UsageError(f"the run in {directory} has none of these cells, such as {first}. {hint}")
    red = {id for id, cell in earlier.items() if cell.status in {*RED, CellStatus.INTERRUPTED}}
    named: dict[str, CasesByBinary] = {}
    for id, cell in earlier.items():
        cases: dict[str, set[str | None]] = {}
        for result in cell.tests:
            if result.is_red or result.cause in (NotRunCause.FIXTURE, NotRunCause.INTERRUPTED):
                cases.setdefault(result.binary, set()).add(result.case)
            for binary in result.fails_after:  # Without these, it would pass.
                cases.setdefault(binary, set()).add(None)
        if cases and cell.status is not CellStatus.BUILD_FAILED:
            named[id] = cases
    return replace(plan, cells=tuple(c for c in plan.cells if c.id in red or c.id in named)), named


def _last_tested(runs: Sequence[Path]) -> dict[str, CellResult]:
    """Return the cells of the last run that had tests, amended by the runs that followed it."""
    untested: list[CellResult] = []
    cells: dict[str, CellResult] = {}
    for run in map(read_run, runs):
        if any(test.verdict not in NOT_EXERCISED for cell in run.cells for test in cell.tests):
            cells = {cell.id: cell for cell in run.cells}
            break
        untested += run.cells
    for cell in reversed(untested):
        known = cells.get(cell.id)
        is_unknown = not known or known.status in LEFT_OUT
        # Nothing shows that such a cell passes, so it runs whole, like one that did not finish.
        if cell.status in RED or (is_unknown and cell.status not in LEFT_OUT):
            cell = structs.replace(cell, status=CellStatus.INTERRUPTED, tests=())
        elif known:
            continue
        cells[cell.id] = cell
    return cells
