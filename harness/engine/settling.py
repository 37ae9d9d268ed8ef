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

from harness.cmake import additions, compiling
from harness.cmake.paths import Originals
from harness.cmake.places import work_folder
from harness.cmake.sources import read_sources
from harness.cmake.unregistered import registration
from harness.engine.cell_run import CellRun
from harness.engine.cell_runner import in_parallel, run_stages
from harness.engine.context import open_bench, open_workspace
from harness.engine.options import Options
from harness.engine.planning import Plan
from harness.engine.stage_list import CONFIGURE_STAGES
from harness.model.errors import HostError
from harness.model.events import Emit
from harness.model.results import Status
from harness.record.folder import RunFolder
from harness.record.masking import Mask
from harness.system.limits import Limits
from harness.system.scratch import scratch_folder
from harness.system.slots import job_count
from harness.toolchains.host import Host
from harness.toolchains.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Settled:
    """The settings and targets with which plain CMake builds a cell."""

    id: str
    recipe: Recipe | None = None
    """These are for the project's own source directory, without the harness's shortcuts."""
    targets: Sequence[str] = ()
    """They are empty if `all` will do."""
    trouble: str | None = None
    """Why the cell has no settings, or what went wrong with those that it has."""


def settle(plan: Plan, host: Host, work: Path | None, emit: Emit, stop: Event) -> list[Settled]:
    """Configure the plan's ready cells. Raise HostError if a toolchain cannot be installed."""
    project = plan.matrix.project
    work = work_folder(work, project)
    options = Options(work=work, jobs=job_count(None, Limits()))
    ready = {planned.id for planned in plan.cells if planned.status is Status.READY}
    with ExitStack() as held:
        logs = RunFolder(held.enter_context(scratch_folder()), Mask(()))
        context = open_bench(options, project.source, host, logs, emit, stop, held)
        workspace = open_workspace(context, plan.matrix, read_sources(project, [work]), host, held)
        runs = map(
            partial(CellRun, context=context, workspace=workspace),
            (cell for cell in plan.matrix.cells if cell.id in ready),
        )
        done = {cell.id: cell for cell in in_parallel(_configure, runs, context)}
    return [
        done.get(each.id) or Settled(id=each.id, trouble=f"{each.status}: {each.reason}")
        for each in plan.cells
    ]


def _configure(run: CellRun) -> Settled:
    matrix, sources = run.workspace.matrix, run.workspace.sources
    with run.held:
        status, reason, log, _ = run_stages(run, CONFIGURE_STAGES)
        if not log and reason in run.failed_installs:
            raise HostError(reason)
        if hasattr(run, "model"):
            tests = registration(matrix, run.configurator, run.model, run.goals or ["all"])
            return Settled(id=run.id, recipe=_plain(run).plus(tests), targets=run.goals)
        if status not in (Status.CONFIGURE_FAILED, Status.MISMATCH):
            return Settled(id=run.id, trouble=f"{status}: {reason}")
        error = Originals(run.workspace.work, sources.snapshot.top)(reason or "")
        trouble = f"it does not configure: {error}"
        targets = matrix.project.targets
        return Settled(id=run.id, recipe=_plain(run), targets=targets, trouble=trouble)


def _plain(run: CellRun) -> Recipe:
    """Return the cell's settings without those that only serve the harness."""
    cmake = run.configurator
    ours = (
        additions.shared_fetches(run.workspace.sources.survey, run.held, run.context.stop),
        compiling.part(),
        additions.nested_assertions_on(run.settings, cmake.survey),
    )
    parts = tuple(part for part in cmake.recipe.parts if part not in ours)
    return replace(cmake.recipe, parts=parts, preset=run.settings.preset)
