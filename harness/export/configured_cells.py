"""Works out how each cell is configured, for users who will build it without the harness.

Some settings are known only after CMake has run. So each cell is configured in its usual directory,
where an earlier run may have done the work already.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from harness.cmake import (
    CMAKE_SCRIPTS,
    CTestScriptIndex,
    SourcePathMapper,
    ctest_scripts_text,
    install_prefix_settings,
    launcher_settings,
    looks_like_test_program,
    needed_by_goals,
    nested_assertion_settings,
    read_sources,
    shared_fetch_settings,
    work_dir,
)
from harness.matrix import CaseRules
from harness.model.errors import HostError
from harness.model.events import Emit
from harness.model.matrix import CheckSettings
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
from harness.toolchains import BuildConfig, BuildSettings, PlanningHost


@dataclass(frozen=True, kw_only=True)
class ExportedCell:
    """The settings and targets with which plain CMake builds a cell."""

    id: str
    build_config: BuildConfig | None = None
    """This is for the project's own source directory, and omits what only the harness uses."""
    targets: Sequence[str] = ()
    """This is empty if the target `all` builds everything."""
    problem: str | None = None
    """This says why the cell has no settings, or what went wrong with those that it has."""


def configure_cells(
    plan: Plan, host: PlanningHost, work: Path | None, emit: Emit, stop: Event
) -> list[ExportedCell]:
    """Configure the plan's ready cells. Raise HostError if a toolchain cannot be installed."""
    # A check has the project configured with targets and a prefix that only the harness needs.
    unchecked = tuple(replace(rule, checks=CheckSettings()) for rule in plan.matrix.overrides)
    matrix, project = replace(plan.matrix, overrides=unchecked), plan.matrix.project
    work = work_dir(work, project)
    options = RunOptions(work=work, jobs=job_count(None, HostLimits()), configure_only=True)
    ready = {planned.id for planned in plan.cells if planned.status is CellStatus.READY}
    with ExitStack() as held:
        logs = RunDirectory(held.enter_context(scratch_dir()), SecretRedactor(()))
        context = open_run_context(options, project.source, host, logs, emit, stop, held)
        workspace = open_workspace(context, matrix, read_sources(project, [work]), host, held)
        cells = (cell for cell in plan.matrix.cells if cell.id in ready)
        runs = (CellRun(cell, context=context, workspace=workspace) for cell in cells)
        done = {cell.id: cell for cell in in_parallel(_configure, runs, context)}
    return [
        done.get(each.id) or ExportedCell(id=each.id, problem=f"{each.status}: {each.reason}")
        for each in plan.cells
    ]


def _configure(run: CellRun) -> ExportedCell:
    """Configure one cell. A cell that fails to configure still has its settings exported."""
    sources = run.workspace.sources
    with run.held:
        status, reason, log, _ = run_stages(run, CONFIGURE_STAGES)
        if not log and reason in run.failed_installs:
            raise HostError(reason)
        if hasattr(run, "model"):
            config = _standalone_config(run).plus(_test_registration(run))
            return ExportedCell(id=run.id, build_config=config, targets=run.goals)
        if status not in (CellStatus.CONFIGURE_FAILED, CellStatus.MISMATCH):
            return ExportedCell(id=run.id, problem=f"{status}: {reason}")
        error = SourcePathMapper(run.workspace.work, sources.snapshot.top)(reason or "")
        problem = f"it does not configure: {error}"
        config, targets = _standalone_config(run), run.settings.settings.targets or ()
        return ExportedCell(id=run.id, build_config=config, targets=targets, problem=problem)


def _standalone_config(run: CellRun) -> BuildConfig:
    """Return the cell's settings without those that only serve the harness."""
    cmake = run.configurator
    ours = (
        shared_fetch_settings(run.workspace.sources.scan, run.held, run.context.stop),
        launcher_settings(),
        nested_assertion_settings(run.settings, cmake.scan),
        install_prefix_settings(run.settings, cmake.scan, cmake.tree.build),
    )
    layers = tuple(settings for settings in cmake.build_config.layers if settings not in ours)
    build = cmake.scan.source / "build" / run.id
    layers += (install_prefix_settings(run.settings, cmake.scan, build),)
    return replace(cmake.build_config, layers=layers, preset=run.settings.preset)


def _test_registration(run: CellRun) -> BuildSettings:
    """Return the settings that register the project's GoogleTest programs with CTest.

    They are empty if the project registers any such program itself, since it then leaves the others
    out on purpose.
    """
    cell, tests = run.configurator, run.workspace.matrix.tests
    scripts = CTestScriptIndex(ctest_scripts_text(run.model))
    programs = run.model.executables().items()
    gtests = {path: t for path, t in programs if any("gtest" in link for link in t.links)}
    if any(scripts.runs(path, target) for path, target in gtests.items()):
        return BuildSettings()
    built = needed_by_goals(cell.tree, run.goals or ["all"], gtests)
    names = sorted(
        target.name
        for path, target in gtests.items()
        if path in built and looks_like_test_program(target, scripts, cell.owner)
    )
    if not names:
        return BuildSettings()
    rules = {name: CaseRules(tests, cell.build_config.facts, name).common for name in names}
    launchers = {f"HARNESS_LAUNCHER_{n}": ";".join(w) for n in names if (w := rules[n].launcher)}
    defines = {"HARNESS_TESTS": ";".join(names), **launchers}
    return BuildSettings(defines=defines, scripts=(CMAKE_SCRIPTS / "register_tests.cmake",))
