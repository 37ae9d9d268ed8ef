"""Runs the rounds of all benchmarks of a pair, and shares the budget among them."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from harness.compare.benchmarks.program import BenchmarkProcess, UntimedBenchmark
from harness.compare.benchmarks.records import BenchmarkSettings
from harness.compare.benchmarks.verdict import (
    RISK,
    BenchmarkTime,
    PairedTimes,
    fewest_rounds,
)
from harness.model.comparison import BenchmarkChange, SpeedVerdict
from harness.model.results import counted, list_names

_PROGRESS_SECONDS = 10.0
_NAMED = 3
# A process takes on benchmarks until they last so many times as long as its start does.
_WORK_PER_START = 3
_LARGEST_BATCH = 100
# A first run may take at least so long before the other benchmarks get their turn.
_FIRST_TURN_SECONDS = 2.0
# A run hangs if it takes so many seconds, and so many times as long as is usual for it.
_HANG_SECONDS, _HANG_FACTOR = 10.0, 20
_LONG_ITERATION_SECONDS = 0.01


class MeasurableProgram(Protocol):
    """One side's program, as the rounds see it."""

    @property
    def side(self) -> str: ...
    @property
    def seconds_each(self) -> float: ...
    def measure(
        self, names: Sequence[str], *, timeout: float, layout: int, repeat: bool
    ) -> BenchmarkProcess: ...


@dataclass(eq=False)
class ProgramPair:
    """The old and the new program of some benchmarks."""

    binary: str
    programs: tuple[MeasurableProgram, MeasurableProgram]
    timeout: float
    """One benchmark may never take longer than this."""
    start_seconds: float = math.inf
    """A process takes at most so long to start."""
    largest_batch: int = 1


@dataclass(eq=False)
class TimedBenchmark:
    """A benchmark that both sides have, and what its rounds have shown so far."""

    pair: ProgramPair
    name: str
    times: PairedTimes = field(default_factory=PairedTimes)
    is_open: bool = True
    spent: float = 0.0
    cost: float = 0.0
    """It adds about so many seconds to a process."""
    usual: float = 0.0
    """The longest process that gave it a time took so many seconds."""
    has_long_iterations: bool = False
    largest_batch: int = _LARGEST_BATCH
    overrun: tuple[str, float] | None = None
    """This has the side and the seconds of the longest first run that made way for others."""
    problem: UntimedBenchmark | None = None


@dataclass(frozen=True)
class _BatchFailure:
    """A failure of a process with several benchmarks, which none has yet repeated alone."""

    suspects: Sequence[TimedBenchmark]
    text: str


class BenchmarkRounds:
    """The runner of rounds. The benchmark that has had the least time always goes next."""

    def __init__(
        self,
        benchmarks: Sequence[TimedBenchmark],
        settings: BenchmarkSettings,
        chance: random.Random,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._benchmarks = benchmarks
        self._settings = settings
        self._chance = chance
        self._clock = clock
        self._risk = RISK / max(1, len(benchmarks) * settings.others)
        self._deadline = clock() + settings.budget
        self._failures: list[_BatchFailure] = []

    def run(self) -> tuple[list[BenchmarkChange], list[str]]:
        """Run rounds until all is decided or the budget ends. Return the verdicts and errors."""
        waiting, reported = list(self._benchmarks), -math.inf
        self._chance.shuffle(waiting)
        while waiting and (now := self._clock()) < self._deadline:
            if now > reported + _PROGRESS_SECONDS:
                reported, left = now, self._deadline - now
                total = counted(len(self._benchmarks), "benchmark")
                self._settings.progress(f"{len(waiting)} of {total} undecided, {left:.0f} s left")
            waiting.sort(key=lambda each: each.spent)
            self._run_round(_next_batch(waiting), share=(self._deadline - now) / len(waiting))
            waiting = [each for each in waiting if each.is_open]
        for each in waiting:
            if not each.times.rounds and _seems_to_hang(each, _FIRST_TURN_SECONDS):
                self._give_up_as_hanging(each)
        return [self._change(each) for each in self._benchmarks], self._errors()

    def _errors(self) -> list[str]:
        """Return one message for all the benchmarks of a binary that failed in the same way."""
        failed: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for each in self._benchmarks:
            if each.problem and each.problem.is_error:
                failed[each.pair.binary, each.problem.reason].append(each.name)
        for failure in self._failures:
            text = f"shared a process, which {failure.text}"
            failed[failure.suspects[0].pair.binary, text] += (b.name for b in failure.suspects)
        return [
            f"{list_names([*dict.fromkeys(names)], _NAMED)} of {binary} {text}"
            for (binary, text), names in failed.items()
        ]

    def _run_round(self, batch: Sequence[TimedBenchmark], share: float) -> None:
        """Run one process on each side, in random order."""
        pair, names = batch[0].pair, [each.name for each in batch]
        is_first = not all(each.times.rounds for each in batch)
        if is_first:
            turn = max(_FIRST_TURN_SECONDS, share * len(batch) / 4)
            start = pair.start_seconds if pair.start_seconds < math.inf else 0
            limit = max(turn + _WORK_PER_START * start, 2 * _overrun_seconds(batch[0]))
        else:
            limit = max(_HANG_SECONDS, _HANG_FACTOR * max(each.usual for each in batch))
        limit = min(limit, pair.timeout * len(batch))
        layout, ended = self._chance.getrandbits(32), {}
        repeat = not any(each.has_long_iterations for each in batch)
        for side in self._chance.sample((0, 1), 2):
            if (timeout := min(limit, self._deadline - self._clock())) <= 0:
                return
            program = pair.programs[side]
            process = program.measure(names, timeout=timeout, layout=layout, repeat=repeat)
            for each in batch:
                each.spent += process.seconds / len(batch)
            text = f"failed in {program.side}: {process.failure}"
            if not process.failure:
                ended[side] = process
                for each in batch:
                    each.usual = max(each.usual, process.seconds)
            elif process.timed_out and is_first and timeout < pair.timeout * len(batch):
                self._note_overrun(batch, program.side, process.seconds)
                if batch[1:]:
                    return
            elif not process.timed_out or timeout == limit:
                self._note_failure(batch, text, is_shared=bool(batch[1:]))
                return
        if len(ended) == 2:
            _learn_costs(batch, max(process.seconds for process in ended.values()))
            self._record(batch, ended[0], ended[1])
        elif is_first and _seems_to_hang(batch[0], 3 * _HANG_SECONDS):
            self._give_up_as_hanging(batch[0])

    def _record(self, batch: Sequence[TimedBenchmark], *processes: BenchmarkProcess) -> None:
        """Add the readings of the old and the new process to each benchmark's rounds."""
        failed = {}
        for each in batch:
            old, new = (process.readings[each.name] for process in processes)
            if isinstance(old, BenchmarkTime) and isinstance(new, BenchmarkTime):
                each.times.add(old, new)
                each.has_long_iterations = max(old.seconds, new.seconds) > _LONG_ITERATION_SECONDS
                estimate = each.times.estimate(self._settings.threshold, self._risk)
                each.is_open = estimate.verdict is SpeedVerdict.UNCLEAR
                continue
            sides = zip((new, old), reversed(each.pair.programs), strict=True)
            untimed = [(r, program.side) for r, program in sides if isinstance(r, UntimedBenchmark)]
            worst, side = max(untimed, key=lambda pair: pair[0].is_error)
            where = "on both sides" if old == new else f"in {side}"
            if worst.is_error:
                failed[each] = f"failed {where}: {worst.reason}"
            else:
                each.problem = worst._replace(reason=f"skipped itself {where}: {worst.reason}")
                each.is_open = False
        if first := next(iter(failed), None):
            self._note_failure(list(failed), failed[first], is_shared=bool(batch[1:]))
            # After a fault on a GPU, all that follows in the process fails too.
            first.largest_batch = 1

    def _note_overrun(self, batch: Sequence[TimedBenchmark], side: str, seconds: float) -> None:
        if batch[1:]:
            _halve(batch)
        elif seconds > _overrun_seconds(batch[0]):
            batch[0].overrun = side, seconds

    def _note_failure(
        self, suspects: Sequence[TimedBenchmark], text: str, *, is_shared: bool
    ) -> None:
        """Blame a benchmark that ran alone. In a shared process, another may be the cause."""
        if is_shared:
            self._failures.append(_BatchFailure(suspects, text))
            _halve(suspects)
            return
        (culprit,) = suspects
        culprit.problem, culprit.is_open = UntimedBenchmark(text), False
        explained = [failure for failure in self._failures if culprit in failure.suspects]
        self._failures = [failure for failure in self._failures if failure not in explained]
        for failure in explained:
            for each in failure.suspects:
                each.largest_batch = each.largest_batch if self._doubt(each) else _LARGEST_BATCH

    def _give_up_as_hanging(self, benchmark: TimedBenchmark) -> None:
        assert benchmark.overrun
        side, seconds = benchmark.overrun
        text = (
            f"failed in {side}: no result after {seconds:.0f} s, "
            f"where the other side takes {benchmark.usual:.2g} s"
        )
        self._note_failure([benchmark], text, is_shared=False)

    def _doubt(self, benchmark: TimedBenchmark) -> str:
        """Return the text of an unexplained failure of a process that ran the benchmark."""
        return next((each.text for each in self._failures if benchmark in each.suspects), "")

    def _change(self, benchmark: TimedBenchmark) -> BenchmarkChange:
        rounds, estimate, reason = benchmark.times.rounds, None, None
        if benchmark.problem:
            reason = f"it {benchmark.problem.reason}"
        elif doubt := self._doubt(benchmark):
            reason = f"a process that ran it with others {doubt}"
        elif not rounds:
            cut = f", of {benchmark.overrun[1]:.0f} s or more" if benchmark.overrun else ""
            reason = f"the budget ended before its first round{cut}"
        else:
            estimate = benchmark.times.estimate(self._settings.threshold, self._risk)
            if estimate.is_uneven:
                reason = "most rounds agree, but some are much longer on one side"
            elif not estimate.interval:
                needed = fewest_rounds(self._risk)
                reason = f"the budget ended after {rounds} of the {needed} rounds that it needs"
            elif estimate.verdict is SpeedVerdict.UNCLEAR:
                reason = "the budget ended while the interval still spanned the threshold"
        return BenchmarkChange(
            binary=benchmark.pair.binary,
            name=benchmark.name,
            ratio=estimate.ratio if estimate else None,
            interval=estimate.interval if estimate else None,
            verdict=estimate.verdict if estimate else SpeedVerdict.UNCLEAR,
            rounds=rounds,
            reason=reason,
        )


def _next_batch(waiting: Sequence[TimedBenchmark]) -> list[TimedBenchmark]:
    """Return the first benchmark, and as many more as make its program's start worth while.

    A benchmark that runs alone is closest in time to its other side, and is disturbed by no other.
    """
    first, pair = waiting[0], waiting[0].pair
    least = pair.programs[0].seconds_each
    batch, room = [first], _WORK_PER_START * pair.start_seconds - max(first.cost, least)
    most = min(pair.largest_batch, first.largest_batch)
    for each in waiting[1:]:
        if len(batch) >= most or room < least:
            break
        if each.pair is pair and len(batch) < each.largest_batch and each.cost <= room:
            batch.append(each)
            room -= max(each.cost, least)
            most = min(most, each.largest_batch)
    return batch


def _learn_costs(batch: Sequence[TimedBenchmark], seconds: float) -> None:
    """Divide the seconds of a process between its start and its benchmarks."""
    pair = batch[0].pair
    least = pair.programs[0].seconds_each * len(batch)
    pair.start_seconds = min(pair.start_seconds, max(0.0, seconds - least))
    pair.largest_batch = max(pair.largest_batch, 2 * len(batch))
    for each in batch:
        each.cost = (seconds - pair.start_seconds) / len(batch)


def _halve(batch: Sequence[TimedBenchmark]) -> None:
    for each in batch:
        each.largest_batch = max(1, len(batch) // 2)


def _overrun_seconds(benchmark: TimedBenchmark) -> float:
    return benchmark.overrun[1] if benchmark.overrun else 0.0


def _seems_to_hang(benchmark: TimedBenchmark, least: float) -> bool:
    """Tell whether one side's first run went on for far longer than the other side's took."""
    seconds = _overrun_seconds(benchmark)
    return bool(benchmark.usual) and seconds >= max(least, _HANG_FACTOR * benchmark.usual)
