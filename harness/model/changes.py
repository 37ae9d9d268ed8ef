"""The records of what changed since earlier runs, and of the past runs that reports show."""

from msgspec import Struct

QUOTED_DIAGNOSTICS = 100
"""This many of a build's diagnostics, or of a step's, keep their full text."""
MAX_DIAGNOSTICS = 500
"""A cell keeps at most this many diagnostics, so one with this many may have had more."""


class RunChange(Struct, frozen=True, kw_only=True, gc=False):
    """One difference between a run and an earlier run, in a cell or in one of its cases."""

    cell: str
    binary: str | None = None
    """This is None for a change of the cell as a whole."""
    case: str | None = None
    before: str | None = None
    after: str | None = None
    message: str = ""


class NewSpill(RunChange, frozen=True, kw_only=True, gc=False):
    """A kernel that spills registers now, and did not when the cell's kernels were last recorded.

    Each pair holds the earlier value and then this run's. `message`, `before` and `after` say the
    same in words.
    """

    kernel: str
    architecture: str
    registers: tuple[int | None, int | None]
    spill_bytes: tuple[int, int]
    commits: tuple[str | None, str | None]
    toolchains: dict[str, tuple[str, str]]
    """This has each of `compiler`, `CUDA` and `SDK` that has changed."""


class RunChanges(Struct, frozen=True, kw_only=True):
    """All the differences between a run and earlier runs, with one list for each kind."""

    since: float | None = None
    """The newest of the earlier runs began at this time. It is None if there was none."""
    commit: str | None = None
    """This is the commit of the newest earlier run."""
    new_failures: tuple[RunChange, ...] = ()
    """In these, `before` and `after` are a case's verdicts or a cell's statuses.

    `before` is None if no earlier run has the case. `message` is the start of the failure's
    message, or the cell's error.
    """
    fixed: tuple[RunChange, ...] = ()
    """These are like `new_failures`, but have no message."""
    still_failing: tuple[RunChange, ...] = ()
    """These are like `new_failures`."""
    newly_flaky: tuple[RunChange, ...] = ()
    """These are like `new_failures`."""
    vanished: tuple[RunChange, ...] = ()
    """These cases no longer exist. `before` is the case's last verdict."""
    new_warnings: tuple[RunChange, ...] = ()
    """These have only a `message`, in the form `file:line: text [flag]`."""
    new_spills: tuple[NewSpill, ...] = ()
    slower_builds: tuple[RunChange, ...] = ()
    """These hold times, such as `12.5 s`.

    `message` names the object, or counts the objects whose times were added up.
    """
    slower_cases: tuple[RunChange, ...] = ()
    """These hold times, such as `12.5 s`."""
    toolchains: tuple[RunChange, ...] = ()
    """These hold names and versions.

    `message` is `compiler`, `CUDA`, `SDK`, `device` or `driver`.
    """
    unresolved: tuple[RunChange, ...] = ()
    """These failed before, and now have neither failed nor been shown to be fixed.

    If the run has no result for one, `after` is None and `message` says why.
    """
    first_seen: tuple[str, ...] = ()
    """No earlier run has these cells."""


class PastCell(Struct, frozen=True, kw_only=True):
    """A cell's status and verdicts in an earlier run, as the HTML report shows them."""

    status: str
    cases: tuple[tuple[str, str | None], ...]
    """Each is a binary and a case. Cells that had the same cases share one tuple."""
    verdicts: bytes
    """Each byte is the stored code of the verdict of one of `cases`."""


class PastRun(Struct, frozen=True, kw_only=True):
    """An earlier run from the history, as the HTML report shows it."""

    started: float
    commit: str | None
    cells: dict[str, PastCell]
