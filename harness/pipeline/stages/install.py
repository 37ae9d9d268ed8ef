"""Defines the install stage, which provides the cell's toolchain."""

from harness.model import events
from harness.model.results import CellStatus
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.toolchains import resolve_cell


def install(run: CellRun) -> CellOutcome | None:
    """Install what the cell is missing, and plan it again with the real programs."""
    context, workspace = run.context, run.workspace
    for package, error in workspace.installs.provide(run.cell).items():
        run.failed_installs.append(error)
        if not package.optional:
            context.emit(events.HostFailed(message=error))
            return CellOutcome(CellStatus.UNAVAILABLE, error)
        run.note(f"{package.name} could not be installed, so the cell was built without it")
    resolved = resolve_cell(workspace.matrix, run.cell, context.host)
    context.emit(events.CellPlanned(planned=resolved.planned))
    if not resolved.build_config:
        return CellOutcome(resolved.planned.status, resolved.planned.reason)
    run.toolchain = resolved.build_config
    run.compilers = context.identities.of(run.toolchain)
    return None
