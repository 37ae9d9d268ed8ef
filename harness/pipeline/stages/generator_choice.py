"""Moves a cell whose matrix names no generator from Ninja to Makefiles, and says so."""

from harness.cmake import NinjaObstacle
from harness.model.matrix import InferredSetting
from harness.model.results import CellStatus
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.toolchains import MAKEFILES, OLDEST_MAKE, makefiles_on_host

_LINE = f'generator = "{MAKEFILES}"'


def use_remembered_generator(run: CellRun) -> None:
    """Go straight to Makefiles if Ninja has failed before, with the same files and settings."""
    cmake = run.configurator
    if (reason := cmake.why_makefiles) and (generator := makefiles_on_host(run.context.host)):
        cmake.generator = generator
        _record(run, reason)


def switch_to_makefiles(run: CellRun, obstacle: NinjaObstacle) -> bool:
    """Have the next configure use Makefiles, if the matrix and the host allow. Say if they do."""
    if not run.settings.settings.generator:
        run.configurator.generator = makefiles_on_host(run.context.host)
    elif obstacle.is_likely:
        run.note(f"the project may need {_LINE} in the place of Ninja, since {obstacle.reason}")
    return bool(run.configurator.generator)


def unavailable_without_make(run: CellRun, obstacle: NinjaObstacle, log: str) -> CellOutcome | None:
    """Return `unavailable` if only the want of a make has kept the cell from Makefiles."""
    if run.settings.settings.generator or not obstacle.is_likely:
        return None
    reason = (
        f"the project needs Makefiles, since {obstacle.reason}, and this host has no GNU make "
        f"{OLDEST_MAKE} or newer. Install one, or add {_LINE} under [project] to have it installed."
    )
    return CellOutcome(CellStatus.UNAVAILABLE, reason, log)


def keep_makefiles(run: CellRun, obstacle: NinjaObstacle, *, is_proven: bool = True) -> None:
    """Report the switch. If Makefiles have got past the obstacle, remember it for the next run."""
    _record(run, obstacle.reason)
    if is_proven:
        run.configurator.remember_why_makefiles(obstacle.reason)


def return_to_ninja(run: CellRun, obstacle: NinjaObstacle, error: str) -> None:
    """Undo the switch, since Makefiles have failed too, with this error."""
    run.configurator.drop_generator()
    if obstacle.is_likely:
        run.note(f"Makefiles were tried too, and failed: {error}")


def _record(run: CellRun, reason: str) -> None:
    run.record_inference(InferredSetting(key="generator", value=MAKEFILES, reason=reason))
