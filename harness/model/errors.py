"""The errors that the command line catches, with one class for each exit code."""

from collections.abc import Iterable
from difflib import get_close_matches


class HarnessError(Exception):
    """The base of the errors that users see.

    Its message says what happened, where, and what to do next.
    """

    exit_code = 4


class UsageError(HarnessError):
    """The command line, the matrix or another input from the user is wrong."""

    exit_code = 2


class HostError(HarnessError):
    """The machine kept the harness from working, as with a full disk or a failed download."""

    @classmethod
    def from_os(cls, error: OSError) -> "HostError":
        """Turn an error of the operating system into one that tells the user what to do."""
        place = f": {error.filename}" if error.filename else ""
        return cls(
            f"{error.strerror or error}{place}. Free some space or allow writing there, or choose "
            "another directory with --report, --work or HARNESS_CACHE."
        )


class RunStopped(Exception):
    """Raised to abandon the work in progress, because the run is stopping."""


def suggest_spelling(word: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid spelling, or else lists the valid ones."""
    by_folded = {choice.lower(): choice for choice in valid}
    if near := get_close_matches(word.lower(), by_folded, n=1, cutoff=0.5):
        return f"Did you mean '{by_folded[near[0]]}'?"
    choices = list(by_folded.values())
    return f"Choose from: {', '.join(choices[:20])}{', ...' if choices[20:] else '.'}"
