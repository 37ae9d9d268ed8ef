"""Defines a benchmark program of one side, whatever its framework, and starts its processes."""

import math
import random
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from types import MappingProxyType
from typing import ClassVar, NamedTuple

from harness.compare.benchmarks.page_cache import drop_cached_pages
from harness.compare.benchmarks.verdict import BenchmarkTime
from harness.system.orphans import ProcessTag
from harness.system.process import CommandResult, run_process
from harness.testing import ProgramStart

_LISTING_BYTES = 2**26
_PADDING = "HARNESS_BENCHMARK_PADDING"
_PAGE_BYTES = 4096
_QUOTED_CHARACTERS = 300
_COMPLAINT = re.compile(r"error:|what\(\):|assert", re.IGNORECASE)


class BenchmarkProgramError(Exception):
    """A benchmark program did not give what it was asked for. The text says what it did."""


class IgnoredFlagsError(BenchmarkProgramError):
    """A program links a framework and ignores its flags, so it may be no benchmark at all."""


class UntimedBenchmark(NamedTuple):
    """The reason why a process that ended well has no time for a benchmark."""

    reason: str
    is_error: bool = True
    """If false, the benchmark skipped itself."""


BenchmarkReadings = Mapping[str, BenchmarkTime | UntimedBenchmark]


class BenchmarkProcess(NamedTuple):
    """What one process of a benchmark program gave."""

    seconds: float
    readings: BenchmarkReadings = MappingProxyType({})
    failure: str = ""
    """This says how the process failed, and then there are no readings."""
    timed_out: bool = False


@dataclass(kw_only=True, eq=False)
class BenchmarkProgram(ABC):
    """A program that one side has built with a benchmark framework."""

    marks: ClassVar[tuple[bytes, ...]]
    """A file that uses the framework contains one of these, even when it is stripped."""
    libraries: ClassVar[tuple[str, ...]]
    """These are the names of the framework's own libraries."""
    seconds_each: ClassVar[float]
    """A process spends at least about so long on each of its benchmarks."""

    side: str
    start: ProgramStart
    scratch: Path
    """The path of this directory is as long on both sides."""
    stop: Event
    mark: ProcessTag
    variables: Mapping[str, str] = field(default_factory=dict)
    """These select the GPUs."""
    own_files: Collection[Path] = ()
    """These are the program, and those of its libraries that the other side does not load."""

    @abstractmethod
    def list_benchmarks(self, timeout: float) -> list[str]:
        """Ask the program for its benchmarks, and return a name of its own for each."""

    @abstractmethod
    def _arguments(self, names: Sequence[str], report: Path, *, repeat: bool) -> list[str]:
        """Return the arguments that time these benchmarks briefly, and write the report."""

    @abstractmethod
    def _read(self, report: str, names: Sequence[str]) -> BenchmarkReadings:
        """Return what the text of a report says of these benchmarks."""

    def measure(
        self, names: Sequence[str], *, timeout: float, layout: int, repeat: bool
    ) -> BenchmarkProcess:
        """Time benchmarks that have been listed, in one process.

        The size of the environment moves the stack, and that of the arguments the heap. So that
        no one accident of layout counts in every round, the number `layout` varies both.
        """
        lengths = random.Random(layout)
        report = self.scratch / f"report{'x' * lengths.randrange(64)}.json"
        padding = {_PADDING: "x" * lengths.randrange(_PAGE_BYTES)}
        drop_cached_pages(self.own_files)
        outcome = self._run(self._arguments(names, report, repeat=repeat), timeout, padding)
        try:
            if not outcome.ok:
                failure = describe_ending(outcome)
                return BenchmarkProcess(outcome.seconds, {}, failure, outcome.timed_out)
            readings = self._read(report.read_text("utf-8", "replace"), names)
        except FileNotFoundError:
            return BenchmarkProcess(outcome.seconds, failure="it wrote no report")
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            return BenchmarkProcess(outcome.seconds, failure=f"its report cannot be read: {error}")
        finally:
            report.unlink(missing_ok=True)
        absent = UntimedBenchmark("it is not in the program's report")
        return BenchmarkProcess(outcome.seconds, {n: readings.get(n, absent) for n in names})

    def _ask(self, arguments: Sequence[str], timeout: float) -> str:
        """Run the program to ask it something, and return all that it printed."""
        outcome = self._run(arguments, timeout, {}, keep=_LISTING_BYTES)
        if not outcome.ok or outcome.is_cut:
            raise BenchmarkProgramError(describe_ending(outcome))
        return outcome.output

    def _run(
        self, arguments: Sequence[str], timeout: float, extra: Mapping[str, str], keep: int = 2**14
    ) -> CommandResult:
        start = self.start
        temporary = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(self.scratch))
        return run_process(
            [*start.head, *arguments],
            cwd=start.cwd,
            env={**temporary, **start.env, **self.variables, **extra},
            timeout=max(timeout, 0.001),
            stop=self.stop,
            keep=keep,
            mark=self.mark,
        )


def describe_ending(outcome: CommandResult) -> str:
    """Say how a process ended badly, with its last complaint, if it printed one."""
    complaints = [line for line in outcome.output.splitlines() if _COMPLAINT.search(line)]
    # Before a crash, the last line is most often just the heading of a table.
    line = complaints[-1] if complaints else "" if outcome.signalled else outcome.last_line
    if outcome.code is None or outcome.timed_out or not line:
        return outcome.ending
    return f"{outcome.ending}: {line.strip()[-_QUOTED_CHARACTERS:]}"


def checked_time(time: BenchmarkTime) -> BenchmarkTime | UntimedBenchmark:
    """Return the time, unless no ratio can be made from it."""
    if 0 < time.seconds < math.inf:
        return time
    return UntimedBenchmark(f"its time is {time.seconds:g}, so it seems to measure nothing")


def numbered_apart(names: Iterable[str]) -> list[str]:
    """Return the names, with a number after each one that has come before."""
    seen: Counter[str] = Counter()
    apart: dict[str, None] = {}
    for name in names:
        candidate = name
        while candidate in apart:
            seen[name] += 1
            candidate = f"{name} ({seen[name] + 1})"
        apart[candidate] = None
    return list(apart)
