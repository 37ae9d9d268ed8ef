"""What triage has found out about a run. Encoded, these records are its JSON output."""

from enum import StrEnum

from msgspec import Struct


class Kind(StrEnum):
    COMPILER_CRASH = "compiler-crash"
    WRONG_CODE = "wrong-code"
    UNDEFINED_BEHAVIOUR = "undefined-behaviour"
    REJECTED_SOURCE = "rejected-source"
    NEW_WARNING = "new-warning"
    BEHAVIOUR_DIFFERS = "behaviour-differs"
    FLAKY = "flaky"
    SOURCE_CHANGE = "source-change"
    UNKNOWN = "unknown"


class Pair(Struct, frozen=True, kw_only=True):
    last_good: str
    first_bad: str


class Finding(Struct, frozen=True, kw_only=True):
    """What was not established is None."""

    stage: str
    kind: Kind
    title: str
    """The cause, as far as it is known. Otherwise the same as `message`."""
    message: str | None = None
    """The failure, in its own words."""
    cells: tuple[str, ...]
    cases: tuple[str, ...]
    when: dict[str, tuple[str | int | None, ...]]
    """None stands for an axis of the user's that a cell lacks."""
    condition: str | None
    """`when` in words, or several conditions if no one is exact."""
    file: str | None
    line: int | None
    last_good: str | None
    first_bad: str | None
    bisected: Pair | None
    untried: tuple[str, ...] = ()
    """The versions between the narrowest pair, of which it is not known how they end."""
    first_bad_commit: str | None
    evidence: tuple[str, ...]
    reproduce: str | None
    reduced: str | None
    """The folder for an upstream report, relative to the run folder."""


class Triage(Struct, frozen=True, kw_only=True):
    complete: bool
    """False if the budget or a signal ended it."""
    findings: tuple[Finding, ...]
