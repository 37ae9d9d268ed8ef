"""Defines the configure stage, which runs CMake."""

from collections.abc import Callable

from harness.cmake import (
    CellConfigurator,
    CMakeCodeModel,
    cell_home,
    fetch_variables,
    link_readable_name,
    lock_cell_dir,
    needs_a_gpu_backend,
    obstacle_in_commands,
    obstacle_in_graph,
    obstacle_to_configuring,
)
from harness.model.matrix import InferredSetting
from harness.model.results import CellStatus
from harness.model.steps import PACKAGE
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.pipeline.refused_downloads import unavailable_offline
from harness.pipeline.shared_files import open_shared_files
from harness.pipeline.stages import generator_choice
from harness.pipeline.stages.host_causes import unavailable_for
from harness.pipeline.test_inputs.targets import targets_for_tests
from harness.testing import mark_binaries_that_wrote_files
from harness.toolchains import NINJA


def configure(run: CellRun) -> CellOutcome | None:
    """Lock the cell's directory, run CMake unless nothing has changed, and choose the targets."""
    context, workspace = run.context, run.workspace
    home = cell_home(workspace.work, run.id)
    lock_cell_dir(home, run.held, context.stop, run.waits_for_tree)
    link_readable_name(home, workspace.work / run.id)
    if run.prior:
        mark_binaries_that_wrote_files(run.prior.binaries, home)
    open_shared_files(run, home)
    cmake = CellConfigurator(home, workspace.sources, run.settings, run.compilers, run.shared)
    run.configurator, run.goals = cmake, ()
    generator_choice.use_remembered_generator(run)
    with run.log("configure") as log:
        outcome = configure_tree(run, log)
        if cmake.build_config.generator.kind == NINJA:
            outcome = _with_makefiles_if_need_be(run, outcome, log)
        if cmake.build_config.generator.kind == NINJA and not outcome:
            outcome = _with_makefiles_for_commands(run, log)
    return outcome


def _with_makefiles_for_commands(run: CellRun, log: Callable[[str], None]) -> CellOutcome | None:
    """Configure again with Makefiles if a command expects them, unless CMake then fails."""
    obstacle = obstacle_in_commands(run.configurator.scan)
    if not (obstacle and generator_choice.switch_to_makefiles(run, obstacle)):
        return None
    log(f"The cell is configured again with Makefiles, because {obstacle.reason}.")
    if refused := configure_tree(run, log):
        generator_choice.return_to_ninja(run, obstacle, refused.reason or "")
        log("The cell is configured again with Ninja, because Makefiles failed.")
        return configure_tree(run, log)
    generator_choice.keep_makefiles(run, obstacle)
    return None


def _with_makefiles_if_need_be(
    run: CellRun, outcome: CellOutcome | None, log: Callable[[str], None]
) -> CellOutcome | None:
    """Configure again with Makefiles if Ninja is in the way. Return the outcome that counts."""
    cmake, obstacle = run.configurator, None
    if outcome and outcome.status is CellStatus.CONFIGURE_FAILED:
        obstacle = obstacle_to_configuring(outcome.reason or "", cmake.scan)
    elif not outcome and run.context.options.configure_only:
        obstacle = obstacle_in_graph(cmake.tree, run.goals)  # No build will show it.
    if not obstacle:
        return outcome
    if not generator_choice.switch_to_makefiles(run, obstacle):
        return generator_choice.unavailable_without_make(run, obstacle, "configure") or outcome
    log(f"The cell is configured again with Makefiles, because {obstacle.reason}.")
    second = configure_tree(run, log)
    if second and outcome and not obstacle.was_hiding(outcome.reason or "", second.reason or ""):
        cmake.drop_generator()
        return outcome
    generator_choice.keep_makefiles(run, obstacle, is_proven=bool(outcome and not second))
    return second


def configure_tree(run: CellRun, log: Callable[[str], None]) -> CellOutcome | None:
    """Run CMake in the locked directory, and choose the targets. Report only what is new."""
    context, workspace, cmake = run.context, run.workspace, run.configurator
    home, reported = cmake.tree.home, cmake.inferred
    jobs = cmake.build_config.env.get("MAX_JOBS", str(context.build_resources.share()))
    variables = {"MAX_JOBS": jobs, **fetch_variables(context.id, offline=workspace.offline)}
    variables |= run.guard_variables
    with context.jobserver.hold():
        run.begin("configure")
        result = cmake.configure(variables, log, context.stop, trusted=context.built.get(home))
    for inference in (each for each in cmake.inferred if each not in reported):
        run.record_inference(inference)
    for text in cmake.notes:
        run.note(text)
    if unavailable := unavailable_offline(run, "configure"):
        return unavailable
    if isinstance(result, str):
        if reason := needs_a_gpu_backend(result, run.cell, cmake.scan):
            return CellOutcome(CellStatus.MISMATCH, reason, "configure")
        failed = CellOutcome(CellStatus.CONFIGURE_FAILED, result, "configure")
        return unavailable_for(run, result, cmake.build_config, "configure") or failed
    cmake.add_dll_search_paths(result)
    _choose_targets(run, result)
    return None


def _choose_targets(run: CellRun, model: CMakeCodeModel) -> None:
    cmake, reported = run.configurator, run.goals
    run.model, run.goals = model, cmake.build_config.settings.targets or ()
    if run.goals and PACKAGE in cmake.build_config.settings.checks.enabled:
        run.goals = tuple(dict.fromkeys(["all", *run.goals]))  # An install needs all of it.
    if not run.goals and (tests := targets_for_tests(run)):
        run.goals, reason = ("all", *tests), "the tests need these, and `all` leaves them out"
        if run.goals != reported:
            run.record_inference(InferredSetting(key="targets", value=run.goals, reason=reason))
