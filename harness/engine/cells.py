"""Runs a plan's cells side by side, on one pool of slots."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from harness.cmake.build import Workshop
from harness.cmake.preparation import Sources
from harness.engine.context import Context, Options
from harness.engine.installs import Installs
from harness.engine.pipeline import Pipeline, host_code
from harness.engine.planning import Plan
from harness.engine.vanishing import vanished
from harness.model.matrix import Cell
from harness.model.results import Status
from harness.record.folder import RunFolder
from harness.record.journal import Journal
from harness.system.crowding import Crowd
from harness.system.files import cache_folder, folder_name
from harness.system.interrupts import as_completed
from harness.system.limits import Limits
from harness.system.slots import Slots
from harness.system.turns import Turns
from harness.testing.ledger import Allowance
from harness.testing.pace import Load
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
    assert options.work and options.jobs
    jobs, emit = options.jobs, journal.emit
    failed_fast = threading.Event()

    def on_red() -> None:
        if options.policy.fail_fast:
            failed_fast.set()
            stop.set()

    cells = _ready_cells(plan)
    unfinished = {cell.id for cell in cells}
    source = plan.matrix.project.source
    with ExitStack() as stack:
        slots = stack.enter_context(closing(Slots(jobs, stop)))
        locks = cache_folder() / "locks" / folder_name(source.name, source)
        context = Context(
            matrix=plan.matrix,
            options=options,
            offline=plan.offline,
            sources=sources,
            work=options.work,
            folder=folder,
            host=host.as_offline(),
            installs=stack.enter_context(closing(Installs(plan.matrix, host, emit, stop))),
            slots=slots,
            workshop=Workshop(
                slots=slots,
                crowd=stack.enter_context(closing(Crowd(slots, Limits().memory, stop))),
                share=lambda: max(1, jobs // max(1, len(unfinished))),
                stop=stop,
            ),
            targets={},
            turns=stack.enter_context(closing(Turns(slots, locks, stop))),
            load=Load(),
            allowance=Allowance(),
            emit=emit,
            on_red=on_red,
            stop=stop,
        )
        # More cells than cores are under way, since some wait for a download or a GPU.
        pipelines = stack.enter_context(ThreadPoolExecutor(2 * jobs))
        # Downloads for later cells go on while the first ones build. A cell meets any error again.
        stack.enter_context(ThreadPoolExecutor(1)).map(context.installs.provide, cells)
        stack.callback(stop.set)  # If a cell raises, the pools must not wait for the others.
        futures = {pipelines.submit(Pipeline(cell, context).run): cell.id for cell in cells}
        for future in as_completed(futures):
            future.result()
            unfinished.remove(futures[future])
    if len(context.targets) > 1:
        listed = not (options.build_only or options.named or failed_fast.is_set())
        for note in vanished(journal.state.result().cells, context.targets, with_cases=listed):
            emit(note)
    return failed_fast.is_set()


def _ready_cells(plan: Plan) -> list[Cell]:
    """In the matrix's order, but those that have the least to install come first.

    Of cells that compile their host code alike, one goes ahead and fills the compiler cache.
    """
    cells = {cell.id: cell for cell in plan.matrix.cells}
    alike: Counter[tuple[str, ...]] = Counter()
    order = {}
    for planned in plan.cells:
        if planned.status is Status.READY and planned.toolchain:
            kind = host_code(cells[planned.id])
            order[planned.id] = len(planned.toolchain.installs), alike[kind]
            alike[kind] += 1
    return [cells[id] for id in sorted(order, key=order.__getitem__)]
