"""Narrows a plan to what failed in an earlier run."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from harness.model import results
from harness.model.errors import UsageError, suggest_spelling
from harness.model.steps import PACKAGE
from harness.pipeline.planning import Plan
from harness.results import JOURNAL, LATEST, REPORTS, read_events, read_run, resolve_run_directory
from harness.system import git
from harness.system.files import real
from harness.testing import CasesByBinary


def last_runs(report: Path | None, source: Path) -> list[Path]:
    """Return the run that `report` is about to replace, else the project's runs, latest first."""
    candidates = filter(None, [report, LATEST])
    found = (each for each in candidates if (resolve_run_directory(each) / JOURNAL).is_file())
    if not (directory := next(found, None)):
        raise UsageError(
            f"--last-failed: there is no run at {LATEST}. Name one with --failed-in RUN."
        )
    last, _ = read_events(directory)
    runs = [directory] if _is_of_project(last.source, source) else []
    if directory == LATEST:
        runs += _other_runs_of(source, until=last.at if runs else math.inf)
    if not runs:
        raise UsageError(
            f"--last-failed: the run in {directory} is of {last.source.path}, and not of {source}. "
            "Run the project without --last-failed, or name one of its runs with --failed-in RUN."
        )
    return runs


def _other_runs_of(source: Path, until: float) -> list[Path]:
    """Return the project's runs under `reports/`, except the latest, with the newest first."""
    starts = {}
    directories = {real(each): each for each in REPORTS.iterdir() if each != LATEST}
    directories.pop(real(resolve_run_directory(LATEST)), None)
    for directory in directories.values():
        with suppress(UsageError, OSError):  # It is not a run directory.
            started, _ = read_events(directory)
            if started.at <= until and _is_of_project(started.source, source):
                starts[directory] = started.at
    return sorted(starts, key=starts.__getitem__, reverse=True)


def _is_of_project(recorded: results.SourceRevision, source: Path) -> bool:
    """Return whether a run is of this project, which may have been checked out elsewhere since."""
    path = Path(recorded.path)
    if os.path.lexists(path) or path == source:
        return real(path) == real(source)
    if not recorded.commit or path.name != source.name:
        return False
    return git.ask(source, "cat-file", "-e", "--", recorded.commit).ok


def only_failures(
    plan: Plan, runs: Sequence[Path], *, look_back: bool = False
) -> tuple[Plan, dict[str, CasesByBinary]]:
    """Narrow a plan to the cells that were red or unfinished, and name the cases to run again.

    A cell that did not build runs all of its cases. The first of `runs` decides. With `look_back`,
    a run in which no case ran gives way to the next one.
    """
    directory = runs[0]
    earlier = _last_tested(runs) if look_back else {c.id: c for c in read_run(directory).cells}
    if plan.cells and not any(cell.id in earlier for cell in plan.cells):
        first, empty = plan.cells[0].id, "It is an empty shard. Give another run."
        hint = suggest_spelling(first, earlier) if earlier else empty
        raise UsageError(f"the run in {directory} has none of these cells, such as {first}. {hint}")
    failing = {*results.RED, results.CellStatus.INTERRUPTED}
    prevented = (results.NotRunCause.FIXTURE, results.NotRunCause.INTERRUPTED)
    named: dict[str, CasesByBinary] = {}
    for id, cell in earlier.items():
        cases: dict[str, set[str | None]] = {}
        for result in cell.tests:
            if result.is_red or result.cause in prevented:
                # One fault of a package may keep its other parts from being tried at all.
                case = None if result.stage == PACKAGE else result.case
                cases.setdefault(result.binary, set()).add(case)
            for binary in result.fails_after:  # The case fails only after these binaries have run.
                cases.setdefault(binary, set()).add(None)
        if cases and cell.status is not results.CellStatus.BUILD_FAILED:
            named[id] = cases
    kept = {*named, *(id for id, cell in earlier.items() if cell.status in failing)}
    return replace(plan, cells=tuple(cell for cell in plan.cells if cell.id in kept)), named


def _last_tested(runs: Sequence[Path]) -> dict[str, results.CellResult]:
    """Return the cells of the last run that had tests, amended by the runs that followed it."""
    untested: list[results.CellResult] = []
    cells: dict[str, results.CellResult] = {}
    for run in map(read_run, runs):
        verdicts = (test.verdict for cell in run.cells for test in cell.tests)
        if any(verdict not in results.NOT_EXERCISED for verdict in verdicts):
            cells = {cell.id: cell for cell in run.cells}
            break
        untested += run.cells
    for cell in reversed(untested):
        known = cells.get(cell.id)
        is_unknown = not known or known.status in results.LEFT_OUT
        # Nothing shows that such a cell passes, so it runs whole, like one that did not finish.
        if cell.status in results.RED or (is_unknown and cell.status not in results.LEFT_OUT):
            cell = structs.replace(cell, status=results.CellStatus.INTERRUPTED, tests=())
        elif known:
            continue
        cells[cell.id] = cell
    return cells
