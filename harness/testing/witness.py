"""Follows what a framework says of one process, as the process runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from harness.model.results import Attempt, Verdict
from harness.testing.allowance import Allowance

_WORST_FIRST = (Verdict.CRASHED, Verdict.TIMED_OUT, Verdict.FAILED, Verdict.PASSED, Verdict.SKIPPED)


def severity(attempt: Attempt) -> int:
    return -_WORST_FIRST.index(attempt.verdict)


@dataclass(frozen=True)
class Batch:
    """The cases that one process is asked for."""

    cases: Sequence[str]
    everything: bool = False
    """They are all that the binary runs, so it needs no filter."""
    shard: tuple[int, int] | None = None
    """An index and a total that select them, where names would be too many or are ignored."""


class Witness(ABC):
    """It has a channel of its own to the process: output can be forged, and settles nothing."""

    def __init__(self, folder: Path, batch: Batch) -> None:
        self.folder = folder
        self.batch = batch
        self.began = False
        """The framework has begun its work, and will say when it has `finished`."""
        self.finished = False
        self.steps = 0
        """Goes up whenever a case or a suite starts or ends."""
        self.running: list[str] = []
        """The cases that the process is in, the oldest first."""
        self.ended: dict[str, Attempt] = {}
        self.last_words: dict[str, Attempt] = {}
        """What the cases that are `running` had said when the process ended."""
        self.unsure: set[str] = set()
        """Ended as failed, but they may have been skipped."""
        self.unstarted: set[str] = set()
        """Ended as failed, because their set-up did."""
        self.complaint = ""
        """A failure that belongs to no case."""
        self.garbled = False
        """What it heard cannot be trusted to name the right case."""
        self.overflow = ""
        """The limit that the process has broken, for which it is ended."""
        self.allowance = Allowance()
        self._told = 0

    @abstractmethod
    def arguments(self) -> list[str]:
        """Those that make the process run the batch, and report here."""

    @abstractmethod
    def poll(self) -> None:
        """Takes in what has arrived, without waiting."""

    def printed(self, chunk: bytes) -> None:  # noqa: B027
        """The process's output, for a witness that can cut it into cases."""

    def conclude(self) -> None:  # noqa: B027
        """The process has ended."""

    def close(self) -> None:  # noqa: B027
        """Frees the channel."""

    def victims(self) -> list[str]:
        """The cases to blame, if the process did not finish."""
        return self.running[:1]

    def end(self, case: str, attempt: Attempt) -> None:
        """Where a name comes up twice, by a repetition or a duplicate, the worse result stands."""
        before = self.ended.get(case)
        if not before or severity(attempt) > severity(before):
            self.ended[case] = self.allowance.trim(attempt)

    def news(self) -> dict[str, Attempt]:
        """The passes since the last call."""
        fresh = islice(self.ended.items(), self._told, None)
        self._told = len(self.ended)
        return {case: attempt for case, attempt in fresh if attempt.verdict is Verdict.PASSED}


class Tail:
    """A file that another process is still writing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def read(self, most: int = -1) -> bytes:
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset)
                data = file.read(most)
        except FileNotFoundError:
            return b""
        self._offset += len(data)
        return data
