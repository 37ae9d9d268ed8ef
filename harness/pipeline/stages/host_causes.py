"""Distinguishes an error that the host has caused from one that the project has caused."""

from harness.model import events
from harness.model.results import CellStatus
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.toolchains import BuildConfig


def unavailable_for(
    run: CellRun, error: str, settings: BuildConfig, log: str
) -> CellOutcome | None:
    """Return `unavailable` if the error shows for certain that the host is missing something.

    If it only suggests so, add that as a note.
    """
    hints = settings.hints_shown_by(error)
    if certain := next((hint for hint in hints if hint.certain), None):
        reason, failures = certain.reason, run.failed_installs
        if certain.is_failure:
            failures = [reason := f"{certain.quoted_from(error)}. {reason}"]
        for failure in failures:
            run.context.emit(events.HostFailed(message=failure))
        return CellOutcome(CellStatus.UNAVAILABLE, reason, log)
    for hint in hints:
        run.note(hint.reason)
    return None
