"""Follows the results that a framework reports while its process runs, and limits their size."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from harness.model.results import FAILING, CaseAttempt, Verdict
from harness.system.process import KEPT_BYTES

_MESSAGE_CHARACTERS = 8000
_KEPT_OF_A_PASS = 4096
_KEPT_AT_LEAST = 1024
_FOR_FAILURES = 96 * 2**20
_FOR_PASSES = 32 * 2**20
_WORST_FIRST = (Verdict.CRASHED, Verdict.TIMED_OUT, Verdict.FAILED, Verdict.PASSED, Verdict.SKIPPED)
_PIECES_AT_ONCE = 8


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


def severity(attempt: CaseAttempt) -> int:
    """Return a number that is higher for a worse verdict."""
    return -_WORST_FIRST.index(attempt.verdict)


@dataclass(frozen=True)
class CaseBatch:
    """The cases that one process is asked for."""

    cases: Sequence[str]
    everything: bool = False
    """If true, these are all the cases that the binary runs, so no filter is needed."""
    shard: tuple[int, int] | None = None
    """This index and total select the cases, where names would be too many or are ignored."""


class ResultMonitor(ABC):
    """A reader of the results that one test process reports while it runs.

    It has a channel of its own to the process, since printed output can be forged.
    """

    def __init__(self, directory: Path, batch: CaseBatch) -> None:
        self.directory = directory
        self.batch = batch
        self.began = False
        """If true, the framework has begun its work, and will say when it has `finished`."""
        self.finished = False
        self.steps = 0
        """This count goes up whenever a case or a suite starts or ends."""
        self.running: list[str] = []
        """The process is inside these cases, the oldest first."""
        self.ended: dict[str, CaseAttempt] = {}
        self.partial_results: dict[str, CaseAttempt] = {}
        """The cases that are `running` had reported this much when the process ended."""
        self.unsure: set[str] = set()
        """These cases count as failed, but may have been skipped."""
        self.unstarted: set[str] = set()
        """These cases count as failed because their set-up failed."""
        self.global_failure = ""
        """This describes a failure that belongs to no case."""
        self.garbled = False
        """If true, the reports cannot be trusted to name the right case."""
        self.overflow = ""
        """This names a size limit that the process has exceeded, for which it is killed."""
        self.output_budget = OutputBudget()
        self._reported = 0

    @abstractmethod
    def arguments(self) -> list[str]:
        """Return the arguments that make the process run the batch, and report to this monitor."""

    @abstractmethod
    def poll(self) -> None:
        """Read the reports that have arrived, without waiting."""

    def printed(self, chunk: bytes) -> None:  # noqa: B027
        """Read a chunk of the process's output, if this monitor can split it by case."""

    def conclude(self) -> None:  # noqa: B027
        """Read whatever is left, now that the process has ended."""

    def close(self) -> None:  # noqa: B027
        """Close the channel to the process."""

    def crashed_cases(self) -> list[str]:
        """Return the cases to blame if the process did not finish."""
        return self.running[:1]

    def end(self, case: str, attempt: CaseAttempt) -> None:
        """Record a case's result. If its name comes up twice, keep the worse result."""
        before = self.ended.get(case)
        if not before or severity(attempt) > severity(before):
            self.ended[case] = self.output_budget.trim(attempt)

    def new_passes(self) -> dict[str, CaseAttempt]:
        """Return the cases that have passed since the last call."""
        fresh = islice(self.ended.items(), self._reported, None)
        self._reported = len(self.ended)
        return {case: attempt for case, attempt in fresh if attempt.verdict is Verdict.PASSED}


class FileTailReader:
    """A reader of a file that another process is still writing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def read(self, most: int = -1) -> bytes:
        """Return up to `most` of the bytes that were added since the last call."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset)
                data = file.read(most)
        except FileNotFoundError:
            return b""
        self._offset += len(data)
        return data


class FileMonitor(ResultMonitor):
    """A monitor that reads a file in pieces, while the process is still writing it."""

    @abstractmethod
    def _read_piece(self) -> bool:
        """Read one more piece of the file. Return False if there is no more for now."""

    def poll(self) -> None:
        # The loop is bounded, so that a case that never stops writing still meets its time limit.
        for _ in range(_PIECES_AT_ONCE):
            if not self._read_piece():
                return

    def conclude(self) -> None:
        while self._read_piece():
            pass
