"""Holds what the cells of a run share."""

import uuid
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from harness.cache import eviction, layout
from harness.cmake import BuildResources, ProjectSources, SourceFileSharing
from harness.model.events import Emit
from harness.model.matrix import Matrix
from harness.pipeline import secret_sources
from harness.pipeline.options import RunOptions
from harness.results import RunDirectory
from harness.scheduler.build_throttle import BuildThrottle
from harness.scheduler.jobserver import Jobserver
from harness.scheduler.resources import ResourceScheduler
from harness.system.limits import HostLimits
from harness.testing import SharedTestState
from harness.toolchains import CompilerIdentityCache, PlanningHost, ToolchainInstaller


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """The resources that all cells of a run share."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """This id is unique to the command."""
    options: RunOptions
    source: Path
    """The user's source directory is the key to the project's timings and locks."""
    directory: RunDirectory
    host: PlanningHost
    """The host is offline, so that it sees only what is installed."""
    emit: Emit
    stop: Event
    failed_fast: Event = field(default_factory=Event)
    jobserver: Jobserver
    build_resources: BuildResources
    scheduler: ResourceScheduler
    sharing: SourceFileSharing
    tests: SharedTestState = field(default_factory=SharedTestState)
    identities: CompilerIdentityCache = field(default_factory=CompilerIdentityCache)
    unfinished: set[str]
    """These cells divide the cores between them, where a nested build cannot use the jobserver."""
    targets: dict[str, set[str]] = field(default_factory=dict)
    """This maps each cell that has passed its audit to its targets."""
    built: dict[Path, str] = field(default_factory=dict)
    """This maps each cell directory that the command built to its configure checkpoint's id."""

    def on_red(self) -> None:
        """Stop the run under --fail-fast. Call this at each failure that is final."""
        if self.options.policy.fail_fast:
            self.failed_fast.set()
            self.stop.set()


@dataclass(frozen=True)
class ProjectWorkspace:
    """The project that a run builds: its matrix, its sources and the directory of its cells."""

    matrix: Matrix
    sources: ProjectSources
    work: Path
    installs: ToolchainInstaller
    offline: bool


def open_run_context(
    options: RunOptions,
    source: Path,
    host: PlanningHost,
    directory: RunDirectory,
    emit: Emit,
    stop: Event,
    held: ExitStack,
) -> RunContext:
    """Start a run's schedulers, which last as long as `held`. The options must name the jobs."""
    assert options.jobs
    jobserver = held.enter_context(closing(Jobserver(options.jobs, stop)))
    locks = layout.project_locks(source)
    throttle = held.enter_context(closing(BuildThrottle(jobserver, HostLimits().memory, stop)))
    unfinished: set[str] = set()
    return RunContext(
        options=options,
        source=source,
        directory=directory,
        host=host.as_offline(),
        emit=emit,
        stop=stop,
        jobserver=jobserver,
        build_resources=BuildResources(
            jobserver=jobserver,
            throttle=throttle,
            share=lambda: max(1, jobserver.jobs // max(1, len(unfinished))),
            stop=stop,
        ),
        scheduler=held.enter_context(closing(ResourceScheduler(jobserver, locks, stop))),
        sharing=SourceFileSharing(stop),
        unfinished=unfinished,
    )


def open_workspace(
    context: RunContext,
    matrix: Matrix,
    sources: ProjectSources,
    host: PlanningHost,
    held: ExitStack,
) -> ProjectWorkspace:
    """Prepare to build a project. `host` may install, and the options must name `work`."""
    assert context.options.work
    context.directory.redactor.learn(secret_sources.of_project(sources.scan))
    eviction.use(layout.scans(sources.project.source), held, context.stop, changing=True)
    installer = ToolchainInstaller(matrix, host, context.emit, context.stop)
    held.callback(installer.close)
    return ProjectWorkspace(matrix, sources, context.options.work, installer, host.offline)
