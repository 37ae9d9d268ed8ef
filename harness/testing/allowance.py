"""The limits on the text that is kept of attempts."""

from msgspec.structs import replace

from harness.model.results import FAILING, Attempt
from harness.system.process import KEPT_BYTES

_MESSAGE_CHARACTERS = 8000
_KEPT_OF_A_PASS = 4096
_KEPT_AT_LEAST = 1024
_FOR_FAILURES = 96 * 2**20
_FOR_PASSES = 32 * 2**20


class Allowance:
    """How much a run keeps, or one process. Past it, passes keep none and failures little."""

    def __init__(self) -> None:
        self._left = {True: _FOR_FAILURES, False: _FOR_PASSES}

    def trim(self, attempt: Attempt) -> Attempt:
        if not (attempt.output or attempt.message):
            return attempt
        failing = attempt.verdict in FAILING
        if self._left[failing] > 0:
            message, output = _MESSAGE_CHARACTERS, KEPT_BYTES if failing else _KEPT_OF_A_PASS
        else:
            message, output = _KEPT_AT_LEAST, _KEPT_AT_LEAST * failing
        trimmed = replace(
            attempt,
            message=_shortened(attempt.message, message),
            output=_shortened(attempt.output, output) if output else "",
        )
        self._left[failing] -= len(trimmed.message) + len(trimmed.output)
        return trimmed


def _shortened(text: str, most: int) -> str:
    # The margin spares a text that was cut to this length before.
    half = most // 2
    return text if len(text) <= most + 100 else f"{text[:half]}\n[cut]\n{text[-half:]}"
