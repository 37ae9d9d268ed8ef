"""Runs a plan on a cluster, into a run folder here."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from threading import Event

from harness.cmake.sources import read_sources
from harness.engine.archive import ignored_sources
from harness.engine.archive.contents import Wishes
from harness.engine.basis import starting_point
from harness.engine.cells import note_vanished
from harness.engine.cluster import slurm
from harness.engine.cluster.agent import Order
from harness.engine.cluster.connection import connect
from harness.engine.cluster.fleet import Fleet
from harness.engine.cluster.leader import Leader
from harness.engine.cluster.parcel import wrap
from harness.engine.cluster.placement import Placement
from harness.engine.cluster.settings import Settings
from harness.engine.options import Options
from harness.engine.planning import Plan
from harness.engine.recording import record
from harness.engine.running import start_of, variables
from harness.model import events
from harness.model.errors import HostError, Stopped
from harness.model.results import Run, Status
from harness.record.folder import RunFolder
from harness.record.journal import Journal
from harness.record.masking import Mask
from harness.system.files import real
from harness.system.limits import Limits
from harness.system.scratch import scratch_folder
from harness.system.slots import job_count


def execute_on(
    settings: Settings,
    plan: Plan,
    options: Options,
    session: str | None,
    listeners: Sequence[events.Emit],
) -> Run:
    """The plan is one as written: each worker plans for itself."""
    cores = job_count(options.jobs, Limits())
    started = start_of(plan, options, session, jobs=0)
    options = replace(options, work=options.work and real(options.work))
    sources = read_sources(plan.matrix.project, [options.work] if options.work else [])
    started, resumption = starting_point(started, plan, options, sources.snapshot, None)
    left = resumption.left if resumption else plan
    ready = {cell.id for cell in left.cells if cell.status is Status.READY}
    matrix = replace(plan.matrix, cells=tuple(c for c in plan.matrix.cells if c.id in ready))

    choice = ignored_sources.of_run(matrix, sources.snapshot, settings.add)

    def muster(hear: events.Emit, stop: Event, held: ExitStack) -> Fleet:
        file = held.enter_context(scratch_folder()) / "sources.tar.gz"
        parcel = wrap(matrix, sources, choice, started.source, file, stop)
        # Every worker is sent the matrix's variables, and these archives go to no one else.
        wishes = Wishes(leave=settings.leave, secrets=True, advice="")
        order = Order(parcel=parcel, options=options, offline=plan.offline, wishes=wishes)
        connection = connect(settings, held)
        pools = slurm.pools(settings.slurm, connection, cores, held) if settings.slurm else {}
        fleet = held.enter_context(closing(Fleet(connection, pools, order, file, hear, stop)))
        fleet.start()
        return fleet

    def act(folder: RunFolder, journal: Journal, stop: Event) -> bool:
        notes = [
            *choice.remarks("sent", " If a cell needs it, name it under add in a cluster file.")
        ]
        leader = Leader(folder, journal.emit, tests=not options.build_only, notes=notes)
        on_device = {cell.id for cell in matrix.cells if cell.backend_kind != "cpu"}
        failed_fast = False
        try:
            with ExitStack() as held, suppress(Stopped):
                if matrix.cells:
                    fleet = muster(leader.hear, stop, held)
                    placement = Placement(fleet, on_device, settings.wait)
                    leader.run([cell.id for cell in matrix.cells], placement)
                    failed_fast = fleet.failed_fast
                    if fleet.error:
                        raise HostError(fleet.error)
        except HostError as error:
            journal.emit(events.HostFailed(message=str(error)))
        note_vanished(journal, leader.targets, options, failed_fast=failed_fast)
        return failed_fast

    mask = Mask(variables(plan.matrix))
    return record(started, mask, options.reporting, listeners, act, resumption)
