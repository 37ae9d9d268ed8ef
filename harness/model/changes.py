"""What differs between a run and an earlier one, and what history keeps of past runs."""

from msgspec import Struct

MOST_DIAGNOSTICS = 500
"""Of a cell. One that has this many may have had more."""


class Change(Struct, frozen=True, kw_only=True, gc=False):
    cell: str
    binary: str | None = None
    """None for a change of the cell as a whole."""
    case: str | None = None
    before: str | None = None
    after: str | None = None
    message: str = ""


class Changes(Struct, frozen=True, kw_only=True):
    since: float | None = None
    """When the newest of the earlier runs began. None if there was none."""
    commit: str | None = None
    """That run's."""
    new_failures: tuple[Change, ...] = ()
    """`before` and `after` are verdicts, or a cell's statuses. `before` is None where no earlier
    run has the case. `message` is the start of the failure's, or the cell's error."""
    fixed: tuple[Change, ...] = ()
    """Likewise, with no message."""
    still_failing: tuple[Change, ...] = ()
    """As `new_failures`."""
    newly_flaky: tuple[Change, ...] = ()
    """As `new_failures`."""
    vanished: tuple[Change, ...] = ()
    """`before` is the case's last verdict."""
    new_warnings: tuple[Change, ...] = ()
    """Only `message`: `file:line: what it says [flag]`."""
    slower_builds: tuple[Change, ...] = ()
    """Times, as `12.5 s`. `message` names the object, or counts those that were added up."""
    slower_cases: tuple[Change, ...] = ()
    """Times."""
    toolchains: tuple[Change, ...] = ()
    """Names and versions. `message` is `compiler`, `CUDA`, `SDK`, `device` or `driver`."""
    unresolved: tuple[Change, ...] = ()
    """What was failing, and is now neither red nor fixed. `after` is None if the run has no
    result for it, and `message` then says why."""
    first_seen: tuple[str, ...] = ()
    """The cells that no earlier run has."""


class PastCell(Struct, frozen=True, kw_only=True):
    status: str
    cases: tuple[tuple[str, str | None], ...]
    """By binary and case. Cells that had the same ones share this very object."""
    verdicts: bytes
    """Each byte is the stored code of the verdict of one of `cases`."""


class PastRun(Struct, frozen=True, kw_only=True):
    started: float
    commit: str | None
    cells: dict[str, PastCell]
