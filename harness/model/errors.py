"""One error class per exit code. The command line catches them once."""

from collections.abc import Iterable
from difflib import get_close_matches


class HarnessError(Exception):
    """Its message says what happened, where, and what to do next."""

    exit_code = 4


class UsageError(HarnessError):
    """Bad usage or a bad matrix."""

    exit_code = 2


class HostError(HarnessError):
    """The harness could not work: a full disk, a failed download."""

    @classmethod
    def from_os(cls, error: OSError) -> "HostError":
        place = f": {error.filename}" if error.filename else ""
        return cls(
            f"{error.strerror or error}{place}. Make room or allow writing there, or choose "
            "another folder with --report, --work or HARNESS_CACHE."
        )


class Stopped(Exception):
    """The run is ending, and the work in hand was abandoned."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid spelling, or else the valid ones."""
    by_folded = {choice.lower(): choice for choice in valid}
    if near := get_close_matches(word.lower(), by_folded, n=1, cutoff=0.5):
        return f"Did you mean '{by_folded[near[0]]}'?"
    choices = list(by_folded.values())
    return f"Choose from: {', '.join(choices[:20])}{', ...' if choices[20:] else '.'}"
