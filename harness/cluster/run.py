"""Runs a plan on a cluster, into a run directory here."""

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
    """The plan is one as written: each worker plans for itself."""
    cores = job_count(options.jobs, HostLimits())
    started = start_event(plan, options, session, jobs=0)
    options = replace(options, work=options.work and real(options.work))
    sources = read_sources(plan.matrix.project, [options.work] if options.work else [])
    started, resumption = starting_point(started, plan, options, sources.snapshot, None)
    left = resumption.left if resumption else plan
    ready = {cell.id for cell in left.cells if cell.status is CellStatus.READY}
    matrix = replace(plan.matrix, cells=tuple(c for c in plan.matrix.cells if c.id in ready))

    choice = ignored_files_of_run(matrix, sources.snapshot, settings.add)

    def muster(hear: events.Emit, stop: Event, held: ExitStack) -> WorkerPool:
        file = held.enter_context(scratch_dir()) / "sources.tar.gz"
        parcel = write_source_bundle(matrix, sources, choice, started.source, file, stop)
        # Every worker is sent the matrix's variables, and these archives go to no one else.
        pack_options = PackOptions(leave=settings.leave, secrets=True, advice="")
        order = WorkerConfig(
            parcel=parcel, options=options, offline=plan.offline, pack_options=pack_options
        )
        connection = connect(settings, held)
        pools = slurm.pools(settings.slurm, connection, cores, held) if settings.slurm else {}
        fleet = held.enter_context(closing(WorkerPool(connection, pools, order, file, hear, stop)))
        fleet.start()
        return fleet

    def act(directory: RunDirectory, journal: JournalWriter, stop: Event) -> bool:
        notes = [
            *choice.remarks("sent", " If a cell needs it, name it under add in a cluster file.")
        ]
        leader = ClusterCoordinator(
            directory, journal.emit, tests=not options.build_only, notes=notes
        )
        on_device = {cell.id for cell in matrix.cells if cell.backend_kind != "cpu"}
        failed_fast = False
        try:
            with ExitStack() as held, suppress(RunStopped):
                if matrix.cells:
                    fleet = muster(leader.hear, stop, held)
                    placement = WorkerSelector(fleet, on_device, settings.wait)
                    leader.run([cell.id for cell in matrix.cells], placement)
                    failed_fast = fleet.failed_fast
                    if fleet.error:
                        raise HostError(fleet.error)
        except HostError as error:
            journal.emit(events.HostFailed(message=str(error)))
        note_missing_tests(journal, leader.targets, options, failed_fast=failed_fast)
        return failed_fast

    redactor = SecretRedactor(variables_to_redact(plan.matrix))
    return record_run(started, redactor, options.reporting, listeners, act, resumption)
