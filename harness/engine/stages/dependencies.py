"""The dependencies stage."""

from functools import partial

from harness.cmake import additions
from harness.cmake.dependencies import DependencyFailed, needed, provide
from harness.engine.cell_run import CellOutcome, CellRun
from harness.engine.stages.host_causes import unavailable_for
from harness.model.results import Status


def dependencies(run: CellRun) -> CellOutcome | None:
    """Start the services that the cell needs, such as Wine, and build its dependencies."""
    context, held = run.context, run.held
    fetches = additions.shared_fetches(run.workspace.sources.survey, held, context.stop)
    run.settings = settings = run.toolchain.plus(fetches)
    settings.start_services(held, context.stop)
    if needed(settings):
        observer = partial(run.observer, log=held.enter_context(run.log("dependencies")))
        try:
            run.settings = provide(settings, run.compilers, held, context.workshop, observer)
        except DependencyFailed as error:
            failed = CellOutcome(Status.BUILD_FAILED, str(error), "dependencies")
            return unavailable_for(run, str(error), settings, "dependencies") or failed
    return None
