"""Opens the run directory and the resources of a comparison, and has its pairs compared."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from threading import Event

from harness.cache import eviction, layout
from harness.cmake import SourcePathMapper, work_dir
from harness.compare.comparer import PairComparer
from harness.compare.options import CompareOptions
from harness.compare.pairs import planned_pairs, resolve_base, with_base_cells
from harness.compare.side_builder import Checkout, SideBuilder
from harness.model import events
from harness.model.errors import HostError, RunStopped
from harness.model.results import CellStatus, Run
from harness.pipeline import (
    Plan,
    as_host_error,
    open_run_context,
    open_workspace,
    record_run,
    start_event,
    variables_to_redact,
)
from harness.results import JournalWriter, RunDirectory, SecretRedactor
from harness.system import locks
from harness.toolchains import PlanningHost
from harness.triage import read_project


def compare_plan(
    plan: Plan,
    options: CompareOptions,
    host: PlanningHost,
    listeners: Sequence[events.Emit],
    say: Callable[[str], None],
) -> Run:
    """Compare the plan's cells, and call `say` with each line of progress that is no event."""
    jobs = options.run.checked_job_count()
    eviction.limit()  # Refuse a bad cache limit now, and not at the end of the run.
    checkout, base = None, None
    if options.base is not None:
        top, base = resolve_base(options.base, plan.matrix.project.source)
        checkout = Checkout(top, plan.matrix)
    pairs = planned_pairs(plan, options, base)
    plan = with_base_cells(plan) if base else plan
    work = work_dir(options.run.work, replace(plan.matrix.project, in_place=False))
    started = start_event(plan, options.run, None, jobs=jobs)

    def compare(directory: RunDirectory, journal: JournalWriter, stop: Event) -> bool:
        def show(line: str) -> None:
            say(redactor.text(line))

        comparer = PairComparer(journal, options, checkout, started.at, show)
        for error in plan.errors:
            journal.emit(events.HostFailed(message=error))
        for pair in pairs:
            comparer.record(pair, is_final=False)
        resolved = replace(options.run, work=work, jobs=jobs, build_only=False)
        with suppress(RunStopped), ExitStack() as held:
            if base:  # Triage uses the same private clones.
                waiting = "waiting for a triage or another comparison of this project"
                lock = locks.beside(work / layout.TRIAGE_WORK)
                held.enter_context(locks.hold(lock, stop, on_wait=lambda: show(waiting)))
            source, emit = matrix.project.source, comparer.emit
            context = open_run_context(resolved, source, host, directory, emit, stop, held)
            workspace = open_workspace(context, matrix, sources, host, held)
            ready = {cell.id for cell in plan.cells if cell.status is CellStatus.READY}
            cells = [cell for cell in plan.matrix.cells if cell.id in ready]
            try:
                comparer.run(SideBuilder(context, workspace, host, held), cells, pairs)
            except HostError as error:  # What is known by now still gets its reports.
                journal.emit(events.HostFailed(message=str(error)))
        return False

    with as_host_error():
        matrix, sources = read_project(plan.matrix, host, [work])
        mapper = SourcePathMapper(work, sources.snapshot.top)
        redactor = SecretRedactor(variables_to_redact(matrix), mapper)
        result = record_run(started, redactor, options.run.reporting, listeners, compare)
    with suppress(OSError):
        eviction.evict(before=started.at - 1)
    return result
