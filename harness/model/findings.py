"""The records of what triage found out about a run. Encoded, they are its JSON output."""

from enum import StrEnum

from msgspec import Struct


class FindingKind(StrEnum):
    """The category of cause that triage gives a failure."""

    COMPILER_CRASH = "compiler-crash"
    WRONG_CODE = "wrong-code"
    UNDEFINED_BEHAVIOUR = "undefined-behaviour"
    REJECTED_SOURCE = "rejected-source"
    NEW_WARNING = "new-warning"
    BEHAVIOUR_DIFFERS = "behaviour-differs"
    FLAKY = "flaky"
    SOURCE_CHANGE = "source-change"
    UNKNOWN = "unknown"


class BisectedVersions(Struct, frozen=True, kw_only=True):
    """The result of a bisection: the last version that passes, and the first that fails."""

    last_good: str
    first_bad: str


class TriageFinding(Struct, frozen=True, kw_only=True):
    """What triage found out about one failure. A fact that it could not establish is None."""

    stage: str
    kind: FindingKind
    title: str
    """This names the cause, as far as it is known. Otherwise it is the same as `message`."""
    message: str | None = None
    """This is what the failing compiler or test printed."""
    cells: tuple[str, ...]
    cases: tuple[str, ...]
    when: dict[str, tuple[str | int | None, ...]]
    """The failure occurs with these values of the axes.

    None stands for a user-defined axis that a cell does not have.
    """
    condition: str | None
    """This is `when` in words, or several conditions if no single one is exact."""
    file: str | None
    line: int | None
    kernel: str | None = None
    """This is the GPU kernel that has the fault, or that ptxas gets wrong."""
    last_good: str | None
    first_bad: str | None
    bisected: BisectedVersions | None
    untried: tuple[str, ...] = ()
    """These versions lie between the closest pair, and their result is not known."""
    first_bad_commit: str | None
    repeats: int | None = None
    """An intermittent failure counted as gone only after this many passes in a row."""
    confidence: float | None = None
    """This is the chance that so many runs show the failure in a build that has it."""
    evidence: tuple[str, ...]
    reproduce: str | None
    reduced: str | None
    """This directory holds an upstream report. Its path is relative to the run directory."""


class TriageResult(Struct, frozen=True, kw_only=True):
    """All the findings from the triage of a run."""

    complete: bool
    """This is false if the time budget or a signal ended the triage early."""
    findings: tuple[TriageFinding, ...]
