"""Runs a plan on a cluster, and records it in a run directory on this machine."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from threading import Event

from harness.archive import PackOptions, ignored_files_of_run
from harness.cluster import slurm
from harness.cluster.agent import WorkerConfig
from harness.cluster.connection import connect
from harness.cluster.coordinator import ClusterCoordinator
from harness.cluster.placement import WorkerSelector
from harness.cluster.settings import ClusterSettings
from harness.cluster.source_bundle import write_source_bundle
from harness.cluster.worker_pool import WorkerPool
from harness.cmake import read_sources
from harness.model import events
from harness.model.errors import HostError, RunStopped
from harness.model.results import CellStatus, Run
from harness.pipeline import (
    Plan,
    RunOptions,
    note_missing_tests,
    record_run,
    start_event,
    starting_point,
    variables_to_redact,
)
from harness.results import JournalWriter, RunDirectory, SecretRedactor
from harness.scheduler.jobserver import job_count
from harness.system.files import real
from harness.system.limits import HostLimits
from harness.system.tempdirs import scratch_dir


def execute_on_cluster(
    settings: ClusterSettings,
    plan: Plan,
    options: RunOptions,
    session: str | None,
    listeners: Sequence[events.Emit],
) -> Run:
    """Run a plan on a cluster. It comes from `plan_as_written`, as each worker plans for itself."""
    cores = job_count(options.jobs, HostLimits())
    started = start_event(plan, options, session, jobs=0)
    options = replace(options, work=options.work and real(options.work))
    sources = read_sources(plan.matrix.project, [options.work] if options.work else [])
    started, resume = starting_point(started, plan, options, sources.snapshot, None)
    remaining = resume.remaining if resume else plan
    ready = {cell.id for cell in remaining.cells if cell.status is CellStatus.READY}
    matrix = replace(plan.matrix, cells=tuple(c for c in plan.matrix.cells if c.id in ready))
    ignored = ignored_files_of_run(matrix, sources.snapshot, settings.add)

    def start_workers(emit: events.Emit, stop: Event, held: ExitStack) -> WorkerPool:
        file = held.enter_context(scratch_dir()) / "sources.tar.gz"
        bundle = write_source_bundle(matrix, sources, ignored, started.source, file, stop)
        # Every worker is sent the matrix's variables, and these archives go to no one else.
        packing = PackOptions(leave=settings.leave, secrets=True, advice="")
        config = WorkerConfig(bundle, options, plan.offline, packing)
        connection = connect(settings, held)
        jobs = slurm.open_pools(settings.slurm, connection, cores, held) if settings.slurm else {}
        pool = held.enter_context(closing(WorkerPool(connection, jobs, config, file, emit, stop)))
        pool.start()
        return pool

    def run_cells(directory: RunDirectory, journal: JournalWriter, stop: Event) -> bool:
        advice = " If a cell needs it, name it under add in a cluster file."
        notes = [*ignored.remarks("sent", advice)]
        coordinator = ClusterCoordinator(directory, journal.emit, not options.build_only, notes)
        on_device = {cell.id for cell in matrix.cells if cell.backend_kind != "cpu"}
        failed_fast = False
        try:
            with ExitStack() as held, suppress(RunStopped):
                if matrix.cells:
                    pool = start_workers(coordinator.record, stop, held)
                    selector = WorkerSelector(pool, on_device, settings.wait)
                    coordinator.run([cell.id for cell in matrix.cells], selector)
                    failed_fast = pool.failed_fast
                    if pool.error:
                        raise HostError(pool.error)
        except HostError as error:
            journal.emit(events.HostFailed(message=str(error)))
        note_missing_tests(journal, coordinator.targets, options, failed_fast=failed_fast)
        return failed_fast

    redactor = SecretRedactor(variables_to_redact(plan.matrix))
    return record_run(started, redactor, options.reporting, listeners, run_cells, resume)
