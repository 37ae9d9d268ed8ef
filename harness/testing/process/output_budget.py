"""Limits how much of the tests' messages and output is kept."""

from msgspec.structs import replace

from harness.model.results import FAILING, CaseAttempt
from harness.system.process import KEPT_BYTES

_MESSAGE_CHARACTERS = 8000
_KEPT_OF_A_PASS = 4096
_KEPT_AT_LEAST = 1024
_FOR_FAILURES = 96 * 2**20
_FOR_PASSES = 32 * 2**20


class OutputBudget:
    """The amount of test output that a run, or one process, may still keep.

    Once it is used up, a pass keeps no output and a failure keeps only a little.
    """

    def __init__(self) -> None:
        self._left = {True: _FOR_FAILURES, False: _FOR_PASSES}

    def trim(self, attempt: CaseAttempt) -> CaseAttempt:
        """Return the attempt with its text cut to fit, and charge that text to the budget."""
        if not (attempt.output or attempt.message):
            return attempt
        failing = attempt.verdict in FAILING
        if self._left[failing] > 0:
            message, output = _MESSAGE_CHARACTERS, KEPT_BYTES if failing else _KEPT_OF_A_PASS
        else:
            message, output = _KEPT_AT_LEAST, _KEPT_AT_LEAST * failing
        kept = _shortened(attempt.output, output) if output else ""
        trimmed = replace(attempt, message=_shortened(attempt.message, message), output=kept)
        self._left[failing] -= len(trimmed.message) + len(trimmed.output)
        return trimmed


def _shortened(text: str, most: int) -> str:
    # The margin keeps a text that was already cut to this length from being cut again.
    half = most // 2
    return text if len(text) <= most + 100 else f"{text[:half]}\n[cut]\n{text[-half:]}"
