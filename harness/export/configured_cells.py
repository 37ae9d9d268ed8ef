"""Works out how each cell is configured, for users who will build it without the harness.

Some of that shows only once CMake has run. So each cell is configured in its usual directory,
where an earlier run may have done the work already.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event

from harness.cmake import (
    SourcePathMapper,
    launcher_settings,
    nested_assertion_settings,
    read_sources,
    shared_fetch_settings,
    work_dir,
)
from harness.export.register_tests import test_registration_settings
from harness.model.errors import HostError
from harness.model.events import Emit
from harness.model.results import CellStatus
from harness.pipeline import (
    CONFIGURE_STAGES,
    CellRun,
    Plan,
    RunOptions,
    in_parallel,
    open_run_context,
    open_workspace,
    run_stages,
)
from harness.results import RunDirectory, SecretRedactor
from harness.scheduler.jobserver import job_count
from harness.system.limits import HostLimits
from harness.system.tempdirs import scratch_dir
from harness.toolchains import BuildConfig, PlanningHost


@dataclass(frozen=True, kw_only=True)
class ConfiguredCell:
    """The settings and targets with which plain CMake builds a cell."""

    id: str
    build_config: BuildConfig | None = None
    """These are for the project's own source directory, without the harness's shortcuts."""
    targets: Sequence[str] = ()
    """They are empty if `all` will do."""
    trouble: str | None = None
    """Why the cell has no settings, or what went wrong with those that it has."""


def configure_cells(
    plan: Plan, host: PlanningHost, work: Path | None, emit: Emit, stop: Event
) -> list[ConfiguredCell]:
    """Configure the plan's ready cells. Raise HostError if a toolchain cannot be installed."""
    project = plan.matrix.project
    work = work_dir(work, project)
    options = RunOptions(work=work, jobs=job_count(None, HostLimits()))
    ready = {planned.id for planned in plan.cells if planned.status is CellStatus.READY}
    with ExitStack() as held:
        logs = RunDirectory(held.enter_context(scratch_dir()), SecretRedactor(()))
        context = open_run_context(options, project.source, host, logs, emit, stop, held)
        workspace = open_workspace(context, plan.matrix, read_sources(project, [work]), host, held)
        runs = map(
            partial(CellRun, context=context, workspace=workspace),
            (cell for cell in plan.matrix.cells if cell.id in ready),
        )
        done = {cell.id: cell for cell in in_parallel(_configure, runs, context)}
    return [
        done.get(each.id) or ConfiguredCell(id=each.id, trouble=f"{each.status}: {each.reason}")
        for each in plan.cells
    ]


def _configure(run: CellRun) -> ConfiguredCell:
    matrix, sources = run.workspace.matrix, run.workspace.sources
    with run.held:
        status, reason, log, _ = run_stages(run, CONFIGURE_STAGES)
        if not log and reason in run.failed_installs:
            raise HostError(reason)
        if hasattr(run, "model"):
            tests = test_registration_settings(
                matrix, run.configurator, run.model, run.goals or ["all"]
            )
            return ConfiguredCell(
                id=run.id, build_config=_plain(run).plus(tests), targets=run.goals
            )
        if status not in (CellStatus.CONFIGURE_FAILED, CellStatus.MISMATCH):
            return ConfiguredCell(id=run.id, trouble=f"{status}: {reason}")
        error = SourcePathMapper(run.workspace.work, sources.snapshot.top)(reason or "")
        trouble = f"it does not configure: {error}"
        targets = matrix.project.targets
        return ConfiguredCell(id=run.id, build_config=_plain(run), targets=targets, trouble=trouble)


def _plain(run: CellRun) -> BuildConfig:
    """Return the cell's settings without those that only serve the harness."""
    cmake = run.configurator
    ours = (
        shared_fetch_settings(run.workspace.sources.scan, run.held, run.context.stop),
        launcher_settings(),
        nested_assertion_settings(run.settings, cmake.scan),
    )
    parts = tuple(part for part in cmake.build_config.layers if part not in ours)
    return replace(cmake.build_config, layers=parts, preset=run.settings.preset)
