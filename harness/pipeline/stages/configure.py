"""Defines the configure stage, which runs CMake."""

from harness.cmake import (
    CellConfigurator,
    cell_home,
    fetch_variables,
    link_readable_name,
    lock_cell_dir,
    needs_a_gpu_backend,
    tests_left_out_of_all,
)
from harness.model.matrix import InferredSetting
from harness.model.results import CellStatus
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.pipeline.shared_files import open_shared_files
from harness.pipeline.stages.host_causes import unavailable_for
from harness.testing import mark_binaries_that_wrote_files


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
    run.configurator = cmake
    jobs = cmake.build_config.env.get("MAX_JOBS", str(context.build_resources.share()))
    variables = {"MAX_JOBS": jobs, **fetch_variables(context.id, offline=workspace.offline)}
    with context.jobserver.hold(), run.log("configure") as log:
        run.begin("configure")
        result = cmake.configure(variables, log, context.stop, trusted=context.built.get(home))
    for inference in cmake.inferred:
        run.record_inference(inference)
    for text in cmake.notes:
        run.note(text)
    if isinstance(result, str):
        if reason := needs_a_gpu_backend(result, run.cell, cmake.scan):
            return CellOutcome(CellStatus.MISMATCH, reason, "configure")
        failed = CellOutcome(CellStatus.CONFIGURE_FAILED, result, "configure")
        return unavailable_for(run, result, cmake.build_config, "configure") or failed
    cmake.add_dll_search_paths(result)
    run.model, run.goals = result, cmake.build_config.settings.targets or ()
    if not run.goals and (tests := tests_left_out_of_all(cmake.tree, result, cmake.owner)):
        run.goals, reason = ("all", *tests), "`all` leaves these tests out"
        run.record_inference(InferredSetting(key="targets", value=run.goals, reason=reason))
    return None
