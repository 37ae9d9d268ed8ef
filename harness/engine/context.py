"""Holds what the cells of a run share."""

import uuid
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from harness.cmake.build import Workshop
from harness.cmake.sources import Sources
from harness.engine import secret_sources
from harness.engine.installs import Installs
from harness.engine.options import Options
from harness.model.events import Emit
from harness.model.matrix import Matrix
from harness.record.folder import RunFolder
from harness.system import cache_layout, usage
from harness.system.crowding import Crowd
from harness.system.limits import Limits
from harness.system.slots import Slots
from harness.system.turns import Turns
from harness.testing.stage import SharedTestState
from harness.toolchains.host import Host
from harness.toolchains.identity import Identities


@dataclass(frozen=True, kw_only=True)
class Bench:
    """The resources that all cells of a run share."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """It is unique to this command."""
    options: Options
    source: Path
    """The user's source directory, which is the key to the project's timings and locks."""
    folder: RunFolder
    host: Host
    """The host is offline, so that it sees only what is installed."""
    emit: Emit
    stop: Event
    failed_fast: Event = field(default_factory=Event)
    slots: Slots
    workshop: Workshop
    turns: Turns
    tests: SharedTestState = field(default_factory=SharedTestState)
    identities: Identities = field(default_factory=Identities)
    unfinished: set[str]
    """The cells that divide the cores, where a nested build cannot use the jobserver."""
    targets: dict[str, set[str]] = field(default_factory=dict)
    """The targets of each cell that has passed its audit."""
    built: dict[Path, str] = field(default_factory=dict)
    """The id of the configure's checkpoint, for each cell directory that this command built."""

    def on_red(self) -> None:
        """Stop the run under --fail-fast. Call this at each failure that is final."""
        if self.options.policy.fail_fast:
            self.failed_fast.set()
            self.stop.set()


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """The project that a run builds: its matrix, its sources and the directory of its cells."""

    matrix: Matrix
    sources: Sources
    work: Path
    installs: Installs
    offline: bool


def open_bench(
    options: Options,
    source: Path,
    host: Host,
    folder: RunFolder,
    emit: Emit,
    stop: Event,
    held: ExitStack,
) -> Bench:
    """Start a run's schedulers, which last as long as `held`. The options must name the jobs."""
    assert options.jobs
    slots = held.enter_context(closing(Slots(options.jobs, stop)))
    locks = cache_layout.project_locks(source)
    unfinished: set[str] = set()
    return Bench(
        options=options,
        source=source,
        folder=folder,
        host=host.as_offline(),
        emit=emit,
        stop=stop,
        slots=slots,
        workshop=Workshop(
            slots=slots,
            crowd=held.enter_context(closing(Crowd(slots, Limits().memory, stop))),
            share=lambda: max(1, slots.jobs // max(1, len(unfinished))),
            stop=stop,
        ),
        turns=held.enter_context(closing(Turns(slots, locks, stop))),
        unfinished=unfinished,
    )


def open_workspace(
    context: Bench, matrix: Matrix, sources: Sources, host: Host, held: ExitStack
) -> Workspace:
    """Prepare to build a project. `host` may install, and the options must name `work`."""
    assert context.options.work
    context.folder.mask.learn(secret_sources.of_project(sources.survey))
    usage.use(cache_layout.scans(sources.project.source), held, context.stop, changing=True)
    return Workspace(
        matrix=matrix,
        sources=sources,
        work=context.options.work,
        installs=held.enter_context(closing(Installs(matrix, host, context.emit, context.stop))),
        offline=host.offline,
    )
