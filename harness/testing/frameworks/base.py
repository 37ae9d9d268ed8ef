"""What the runner needs of a test framework."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from harness.model.results import Verdict
from harness.system.files import contains
from harness.testing.launch import Launch
from harness.testing.trace import Trace, trace_of
from harness.testing.witness import Batch, Witness

LARGEST_REPORT = 256 * 2**20
"""In bytes, of a listing, of a report that is read at once, or of one case in any other."""


def as_argument(names: str) -> str:
    """A program has its names in UTF-8, whatever the locale would encode an argument in."""
    return os.fsdecode(names.encode())


@dataclass(frozen=True)
class Listing:
    cases: Sequence[str]
    """Those that the binary runs, in its order."""
    disabled: Sequence[str] = ()
    verdict: Verdict = Verdict.DISABLED
    """The framework's word for those."""


class Framework(ABC):
    most_names = 2000
    """In one filter. Matching costs the square of this."""
    can_shard = False
    spreads_itself = False
    """One process uses many cores, so the binary is not split."""
    failure_code: int | None = 1
    """The exit status after a failed case. None if it varies."""
    own_skips: Mapping[str, object] = {}
    """CTest properties that only recognise the skips that the framework reports anyway."""

    @abstractmethod
    def list_cases(self, launch: Launch) -> Listing | None:
        """None if the binary cannot be listed."""

    @abstractmethod
    def witness(self, launch: Launch, folder: Path, batch: Batch) -> Witness: ...

    def run(self, launch: Launch, batch: Batch) -> Trace:
        return self.observe(launch, [self.witness(launch, f, batch) for f in launch.folders()])

    def run_whole(self, launch: Launch) -> Trace:
        """Runs it with the very arguments that it is registered with."""
        return Trace(ending=launch())

    def observe(self, launch: Launch, witnesses: Sequence[Witness]) -> Trace:
        with ExitStack() as held:
            by_folder = {w.folder: held.enter_context(closing(w)) for w in witnesses}
            ending = launch(lambda folder: by_folder[folder].arguments(), witnesses)
        for witness in witnesses:
            witness.conclude()
        return trace_of(ending, witnesses, self.failure_code)


class Linked(Framework):
    """A framework that is compiled into its programs, and is known by what it leaves there."""

    marks: Sequence[bytes]
    case_marks: Sequence[bytes | re.Pattern[bytes]] = ()
    """What shows that an unregistered program has cases. With none, such a one never runs."""
    ignored_variables: tuple[str, ...] = ()
    """Prefixes of inherited variables that would change which cases run, or their verdicts."""

    @abstractmethod
    def discovered(self, arguments: Sequence[str]) -> tuple[str, Sequence[str]] | None:
        """The case and the other arguments, if a test that discovery made has these."""

    def is_linked(self, file: Path) -> bool:
        return contains(file, self.marks)

    def defines_cases(self, file: Path) -> bool:
        return contains(file, self.case_marks)
