"""Defines the dependencies stage, which builds what the project needs before it is configured."""

from functools import partial

from harness.cache.download_guard import guard_against_downloads
from harness.cmake import (
    DependencyBuildError,
    build_dependencies,
    dependencies_to_build,
    shared_fetch_settings,
)
from harness.model.results import CellStatus
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.pipeline.refused_downloads import unavailable_offline
from harness.pipeline.stages.host_causes import unavailable_for
from harness.toolchains import BuildSettings


def dependencies(run: CellRun) -> CellOutcome | None:
    """Start the services that the cell needs, such as Wine, and build its dependencies."""
    context, held = run.context, run.held
    fetches = shared_fetch_settings(run.workspace.sources.scan, held, context.stop)
    settings = run.toolchain.plus(fetches)
    presets = {name.partition(":")[0] for name in settings.preset.defines}
    if taken := tuple(presets.intersection(fetches.defines)):
        settings = settings.plus(BuildSettings(withdrawn=taken))
    run.settings = settings
    if run.workspace.offline:
        guard = guard_against_downloads(context.source, settings.env)
        run.download_guard = held.enter_context(guard)
    settings.start_services(held, context.stop)
    if dependencies_to_build(settings):
        observer = partial(run.observer, log=held.enter_context(run.log("dependencies")))
        try:
            run.settings = build_dependencies(
                settings, run.compilers, held, run.build_resources, observer
            )
        except DependencyBuildError as error:
            failed = CellOutcome(CellStatus.BUILD_FAILED, str(error), "dependencies")
            refused = unavailable_offline(run, "dependencies")
            return refused or unavailable_for(run, str(error), settings, "dependencies") or failed
    return None
