"""The install stage."""

from harness.engine.cell_run import CellOutcome, CellRun
from harness.model import events
from harness.model.results import Status
from harness.toolchains.resolution import resolve


def install(run: CellRun) -> CellOutcome | None:
    """Install what the cell is missing, and plan it again with the real programs."""
    context, workspace = run.context, run.workspace
    for package, error in workspace.installs.provide(run.cell).items():
        run.failed_installs.append(error)
        if not package.optional:
            context.emit(events.HostFailed(message=error))
            return CellOutcome(Status.UNAVAILABLE, error)
        run.note(f"{package.name} could not be installed, so the cell was built without it")
    resolved = resolve(workspace.matrix, run.cell, context.host)
    context.emit(events.CellPlanned(planned=resolved.planned))
    if not resolved.recipe:
        return CellOutcome(resolved.planned.status, resolved.planned.reason)
    run.toolchain, run.compilers = resolved.recipe, context.identities.of(resolved.recipe)
    return None
