"""Runs a plan's cells side by side, on one pool of slots."""

import threading
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from harness.cmake.sources import Sources
from harness.engine.cell_run import CellRun, PriorResults
from harness.engine.cell_runner import in_parallel, run_cell
from harness.engine.context import open_bench, open_workspace
from harness.engine.options import Options
from harness.engine.planning import Plan
from harness.engine.stage_list import AUDIT_STAGES, BUILD_STAGES, STAGES
from harness.engine.stages.build import host_code_key
from harness.engine.vanishing import vanished
from harness.model.matrix import Cell
from harness.model.results import Status
from harness.record.folder import RunFolder
from harness.record.journal import Journal
from harness.toolchains.host import Host


def run_cells(
    plan: Plan,
    options: Options,
    sources: Sources,
    host: Host,
    folder: RunFolder,
    journal: Journal,
    stop: threading.Event,
) -> bool:
    """True if --fail-fast ended the run. The options have their work folder and jobs by now."""
    cells = _ready_cells(plan)
    state = journal.state
    prior = {kit.cell: PriorResults(kit, state.progress(kit.cell)) for kit in state.kits()}
    stages = BUILD_STAGES if options.build_only else STAGES
    stages = AUDIT_STAGES if options.configure_only else stages

    def run(cell: Cell) -> None:
        run_cell(CellRun(cell, context, workspace, prior.get(cell.id)), stages)
        context.unfinished.remove(cell.id)

    with ExitStack() as held:
        source = plan.matrix.project.source
        context = open_bench(options, source, host, folder, journal.emit, stop, held)
        workspace = open_workspace(context, plan.matrix, sources, host, held)
        context.unfinished.update(cell.id for cell in cells)
        # Downloads for later cells go on while the first ones build. A cell meets any error again.
        held.enter_context(ThreadPoolExecutor(1)).map(workspace.installs.provide, cells)
        in_parallel(run, cells, context)
    note_vanished(journal, context.targets, options, failed_fast=context.failed_fast.is_set())
    return context.failed_fast.is_set()


def note_vanished(
    journal: Journal, targets: Mapping[str, Collection[str]], options: Options, *, failed_fast: bool
) -> None:
    """A resumed run has the targets of its other cells in the journal."""
    targets = {kit.cell: kit.targets for kit in journal.state.kits()} | {**targets}
    if len(targets) > 1:
        listed = not (options.build_only or options.named or failed_fast)
        for note in vanished(journal.state.result().cells, targets, with_cases=listed):
            journal.emit(note)


def _ready_cells(plan: Plan) -> list[Cell]:
    """In the matrix's order, but those that have the least to install come first.

    Of cells that compile their host code alike, one goes ahead and fills the compiler cache.
    """
    cells = {cell.id: cell for cell in plan.matrix.cells}
    alike: Counter[tuple[str, ...]] = Counter()
    order = {}
    for planned in plan.cells:
        if planned.status is Status.READY and planned.toolchain:
            kind = host_code_key(cells[planned.id])
            order[planned.id] = len(planned.toolchain.installs), alike[kind]
            alike[kind] += 1
    return [cells[id] for id in sorted(order, key=order.__getitem__)]
