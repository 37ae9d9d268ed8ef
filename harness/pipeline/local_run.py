"""Runs a plan's cells side by side, on one pool of slots."""

import threading
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from harness.cmake import ProjectSources
from harness.model.matrix import Cell
from harness.model.results import CellStatus
from harness.pipeline.cell_run import CellRun, PriorResults
from harness.pipeline.cell_runner import in_parallel, run_cell
from harness.pipeline.context import open_run_context, open_workspace
from harness.pipeline.missing_tests import missing_test_notes
from harness.pipeline.options import RunOptions
from harness.pipeline.planning import Plan
from harness.pipeline.stage_list import AUDIT_STAGES, BUILD_STAGES, STAGES
from harness.pipeline.stages.build import host_code_key
from harness.results import JournalWriter, RunDirectory
from harness.toolchains import PlanningHost


def run_cells(
    plan: Plan,
    options: RunOptions,
    sources: ProjectSources,
    host: PlanningHost,
    directory: RunDirectory,
    journal: JournalWriter,
    stop: threading.Event,
) -> bool:
    """True if --fail-fast ended the run. The options have their work directory and jobs by now."""
    cells = _ready_cells(plan)
    state = journal.state
    prior = {
        built_cell.cell: PriorResults(built_cell, state.progress(built_cell.cell))
        for built_cell in state.saved_builds()
    }
    stages = BUILD_STAGES if options.build_only else STAGES
    stages = AUDIT_STAGES if options.configure_only else stages

    def run(cell: Cell) -> None:
        run_cell(CellRun(cell, context, workspace, prior.get(cell.id)), stages)
        context.unfinished.remove(cell.id)

    with ExitStack() as held:
        source = plan.matrix.project.source
        context = open_run_context(options, source, host, directory, journal.emit, stop, held)
        workspace = open_workspace(context, plan.matrix, sources, host, held)
        context.unfinished.update(cell.id for cell in cells)
        # Downloads for later cells go on while the first ones build. A cell meets any error again.
        held.enter_context(ThreadPoolExecutor(1)).map(workspace.installs.provide, cells)
        in_parallel(run, cells, context)
    note_missing_tests(journal, context.targets, options, failed_fast=context.failed_fast.is_set())
    return context.failed_fast.is_set()


def note_missing_tests(
    journal: JournalWriter,
    targets: Mapping[str, Collection[str]],
    options: RunOptions,
    *,
    failed_fast: bool,
) -> None:
    """A resumed run has the targets of its other cells in the journal."""
    targets = {
        built_cell.cell: built_cell.targets for built_cell in journal.state.saved_builds()
    } | {**targets}
    if len(targets) > 1:
        listed = not (options.build_only or options.named or failed_fast)
        for note in missing_test_notes(journal.state.result().cells, targets, with_cases=listed):
            journal.emit(note)


def _ready_cells(plan: Plan) -> list[Cell]:
    """In the matrix's order, but those that have the least to install come first.

    Of cells that compile their host code alike, one goes ahead and fills the compiler cache.
    """
    cells = {cell.id: cell for cell in plan.matrix.cells}
    alike: Counter[tuple[str, ...]] = Counter()
    order = {}
    for planned in plan.cells:
        if planned.status is CellStatus.READY and planned.toolchain:
            kind = host_code_key(cells[planned.id])
            order[planned.id] = len(planned.toolchain.installs), alike[kind]
            alike[kind] += 1
    return [cells[id] for id in sorted(order, key=order.__getitem__)]
