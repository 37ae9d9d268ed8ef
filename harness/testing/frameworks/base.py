"""The interface that the runner needs from a test framework."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from harness.model.results import Verdict
from harness.system.files import contains
from harness.testing.process.launch import TestLaunch
from harness.testing.process.monitor import CaseBatch, ResultMonitor
from harness.testing.process.trace import TestProcessResults, combine_results_of_ranks

LARGEST_REPORT = 256 * 2**20
"""A listing, a report that is read at once, or one case of a report may have so many bytes."""


def as_argument(names: str) -> str:
    """Encode case names as an argument. A program holds them in UTF-8, whatever the locale is."""
    return os.fsdecode(names.encode())


@dataclass(frozen=True)
class CaseListing:
    """The cases that a binary lists."""

    cases: Sequence[str]
    """The binary runs these cases, in this order."""
    disabled: Sequence[str] = ()
    verdict: Verdict = Verdict.DISABLED
    """The disabled cases get this verdict, which is the framework's own word for them."""


class TestFramework(ABC):
    """The adapter for a test framework, which lists a binary's cases and runs batches of them."""

    max_names = 2000
    """One filter may name so many cases. The cost of matching grows with the square of this."""
    can_shard = False
    is_parallel = False
    """If true, one process uses many cores, so the binary is not split."""
    failure_code: int | None = 1
    """This is the exit status after a failed case, or None if the status varies."""
    own_skips: Mapping[str, object] = {}
    """These CTest properties only recognise the skips that the framework reports anyway."""

    def hides_mangled_names(self, arguments: Sequence[str]) -> bool:
        """Return whether discovery may mangle a case's name, and CTest then passes the test."""
        return False

    @abstractmethod
    def list_cases(self, launch: TestLaunch) -> CaseListing | None:
        """Return the cases of the binary, or None if it cannot be listed."""

    @abstractmethod
    def monitor(self, launch: TestLaunch, directory: Path, batch: CaseBatch) -> ResultMonitor:
        """Return a monitor for a process that runs the batch and reports into the directory."""

    def for_listing(self, listing: CaseListing, skipped: Collection[str]) -> "TestFramework":
        """Return the adapter for a binary with this listing, whose `skipped` cases must not run."""
        return self

    @abstractmethod
    def selecting(self, launch: TestLaunch, case: str) -> TestLaunch:
        """Return the launch that runs only this case, with the output that people read."""

    def breaking_at_failures(self, launch: TestLaunch) -> TestLaunch:
        """Return the launch in which a failed assertion stops the program in its debugger."""
        return launch

    def run(self, launch: TestLaunch, batch: CaseBatch) -> TestProcessResults:
        """Run the batch in one process, and follow its cases."""
        return self.observe(launch, [self.monitor(launch, f, batch) for f in launch.directories()])

    def run_whole(self, launch: TestLaunch) -> TestProcessResults:
        """Run the binary with exactly the arguments that it is registered with."""
        return TestProcessResults(ending=launch())

    def observe(self, launch: TestLaunch, monitors: Sequence[ResultMonitor]) -> TestProcessResults:
        """Run the process under these monitors, and combine what they saw."""
        with ExitStack() as held:
            by_dir = {w.directory: held.enter_context(closing(w)) for w in monitors}
            ending = launch(lambda directory: by_dir[directory].arguments(), monitors)
        for monitor in monitors:
            monitor.conclude()
        return combine_results_of_ranks(ending, monitors, self.failure_code)


class CppTestFramework(TestFramework):
    """A C++ test framework, which is recognised by the strings that it leaves in a program."""

    marks: Sequence[bytes]
    case_marks: Sequence[bytes | re.Pattern[bytes]] = ()
    """These show that a program has cases. Without them, only its listing does."""
    embedding: re.Pattern[bytes] | None = None
    """A source with this text may put the framework into a program that is not a test."""
    ignored_variables: tuple[str, ...] = ()
    """Inherited variables with these prefixes would change which cases run, or their verdicts."""

    def discovered(self, arguments: Sequence[str]) -> tuple[str, Sequence[str]] | None:
        """Return the case and the other arguments, if these arguments run a discovered case."""
        return None

    def is_linked(self, file: Path) -> bool:
        """Return whether the file links this framework."""
        return contains(file, self.marks)

    def defines_cases(self, file: Path) -> bool:
        """Return whether the file is seen to define cases of this framework."""
        return contains(file, self.case_marks)
