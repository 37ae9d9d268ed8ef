"""Defines the dependencies stage, which builds what the project needs before it is configured."""

from functools import partial

from harness.cmake import (
    DependencyBuildError,
    build_dependencies,
    dependencies_to_build,
    shared_fetch_settings,
)
from harness.model.results import CellStatus
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.pipeline.stages.host_causes import unavailable_for


def dependencies(run: CellRun) -> CellOutcome | None:
    """Start the services that the cell needs, such as Wine, and build its dependencies."""
    context, held = run.context, run.held
    fetches = shared_fetch_settings(run.workspace.sources.scan, held, context.stop)
    run.settings = settings = run.toolchain.plus(fetches)
    settings.start_services(held, context.stop)
    if dependencies_to_build(settings):
        observer = partial(run.observer, log=held.enter_context(run.log("dependencies")))
        try:
            run.settings = build_dependencies(
                settings, run.compilers, held, context.build_resources, observer
            )
        except DependencyBuildError as error:
            failed = CellOutcome(CellStatus.BUILD_FAILED, str(error), "dependencies")
            return unavailable_for(run, str(error), settings, "dependencies") or failed
    return None
