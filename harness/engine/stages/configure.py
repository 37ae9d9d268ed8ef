"""The configure stage."""

from harness.cmake import additions, left_out
from harness.cmake.device_use import needs_a_gpu_backend
from harness.cmake.preparation import Preparation
from harness.cmake.tree import occupy
from harness.engine.cell_run import CellOutcome, CellRun
from harness.engine.stages.host_causes import unavailable_for
from harness.model.matrix import Inference
from harness.model.results import Status
from harness.testing.resuming import mark_writers


def configure(run: CellRun) -> CellOutcome | None:
    """Lock the cell's directory, run CMake unless nothing has changed, and choose the targets."""
    context, workspace = run.context, run.workspace
    occupy(home := workspace.work / run.id, run.held, context.stop, run.waits_for_tree)
    if run.prior:
        mark_writers(run.prior.binaries, home)
    run.configurator = cmake = Preparation(home, workspace.sources, run.settings, run.compilers)
    variables = {"MAX_JOBS": cmake.recipe.env.get("MAX_JOBS", str(context.workshop.share()))}
    variables |= additions.fetch_variables(context.id, offline=workspace.offline)
    with context.slots.hold(), run.log("configure") as log:
        run.begin("configure")
        result = cmake.configure(variables, log, context.stop, trusted=context.built.get(home))
    for inference in cmake.inferred:
        run.record_inference(inference)
    for text in cmake.notes:
        run.note(text)
    if isinstance(result, str):
        if reason := needs_a_gpu_backend(result, run.cell, cmake.survey):
            return CellOutcome(Status.MISMATCH, reason, "configure")
        failed = CellOutcome(Status.CONFIGURE_FAILED, result, "configure")
        return unavailable_for(run, result, cmake.recipe, "configure") or failed
    cmake.lead_to_dlls(result)
    run.model, run.goals = result, workspace.matrix.project.targets
    if not run.goals and (tests := left_out.test_targets(cmake.tree, result, cmake.owner)):
        run.goals, reason = ("all", *tests), "`all` leaves these tests out"
        run.record_inference(Inference(key="targets", value=run.goals, reason=reason))
    return None
