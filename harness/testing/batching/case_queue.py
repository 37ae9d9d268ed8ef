"""Queues the cases of a binary, and decides how many of them the next process gets.

A batch should be long enough to pay for its start-up, and short enough that all cores finish
together. So each batch takes half of a core's fair share of what is left, which makes the batches
shrink. It takes the whole share once another start-up would cost more than a twentieth of it.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from statistics import fmean

from harness.testing.batching.timing import CaseCostModel, RemainingTestWork, seconds_until
from harness.testing.process.monitor import CaseBatch

_STARTUPS_WORTH_HALVING = 20
_SHORTEST = 0.05
_LONGEST = 30.0
_STARTUPS_AT_LONGEST = 50
# Cases that were never timed may hide long ones, so their batches stay small and grow by steps.
_STARTUPS_FOR_UNKNOWN = 10
_GUESS = 0.1
_GROWTH = 32
_GPU_SAMPLE = 6
_RUNS_OF_NEIGHBOURS = 8
_GOLDEN = (math.sqrt(5) - 1) / 2
# This was measured on an H100.
_CONTEXT_SECONDS = 0.22
_CONTEXTS_OF_WORK = 4
# The first process on a shared GPU gets this long to show whether more processes would pay.
_FIRST_REPORT_SECONDS = 1.0
# A process registers all its cases, so a fixed number of names for each would cost the square.
_SHARD_ABOVE = 20_000
_LARGEST_SHARD = 100_000


@dataclass(frozen=True, kw_only=True)
class BatchLimits:
    """The constraints on how a binary's cases are divided into batches."""

    width: int
    """So many processes may run at once."""
    names: int
    """A filter may name so many cases."""
    cores: int
    """The whole run has so many cores."""
    unfiltered: bool = False
    """If true, a batch of all cases needs no filter, or must not be divided."""
    can_shard: bool = False
    shared_gpus: int = 0
    """The processes share so many GPUs. It is 0 if they do not share any."""
    fail_fast: bool = False
    """If true, batches stay short, so that --fail-fast sees a failure soon."""
    one_by_one: bool = False
    """If true, each case gets a process of its own."""


@dataclass(eq=False)
class CaseQueue:
    """The cases of a binary that have yet to run, handed out in batches."""

    cases: Sequence[str]
    """These are the cases that were queued at first, in the binary's order."""
    costs: CaseCostModel
    workload: RemainingTestWork
    limits: BatchLimits
    fitting: Callable[[], float] = lambda: math.inf
    """This returns how many processes fit on the GPUs at present, where measurements decide it."""

    def __post_init__(self) -> None:
        self._last_start = -math.inf
        self._fixed: deque[CaseBatch] = deque()
        self._known: list[tuple[float, str]] = []
        """These cases have a known time. The one to run next is last."""
        self._known_seconds = 0.0
        self._unknown: list[str] = []
        self._shards: list[tuple[int, int]] = []
        self._ends: dict[object, float] = {}
        timed, limits = self.costs.timings.cases, self.limits
        self._usual = fmean(timed.values()) if timed else None
        quick = (self._usual or 0.0) * limits.names < _LONGEST
        if limits.can_shard and limits.width > 1 and quick and len(self.cases) > _SHARD_ABOVE:
            self._shards.append((0, 1))
        else:
            self.add(self.cases)

    def __len__(self) -> int:
        fixed = sum(len(batch.cases) for batch in self._fixed)
        return fixed + len(self._known) + self._untimed()

    def __bool__(self) -> bool:
        return bool(self._fixed or self._known or self._unknown or self._shards)

    def add(self, cases: Sequence[str]) -> None:
        """Queue these cases, to be batched with any others."""
        timed = self.costs.timings.cases
        if self.limits.one_by_one:
            # Only a case that takes much longer than its neighbours leaves the project's order.
            floor = max(_SHORTEST, 2 * (self._usual or 0.0)) if self.limits.width > 1 else math.inf
            ordered = sorted(cases, key=lambda case: -max(timed.get(case, 0.0), floor))
            self._fixed.extend(CaseBatch([case]) for case in ordered)
            return
        # A few new cases among many old ones are taken to be like them.
        if self._usual is not None and 2 * len(timed) >= len(self.cases):
            fresh = [(timed.get(case, self._usual), case) for case in cases]
        else:
            fresh = [(timed[case], case) for case in cases if case in timed]
            self._unknown += [case for case in cases if case not in timed]
        # The longest go first, but only roughly, so that the cases of a suite stay together.
        floor = self.costs.startup
        self._known += reversed(fresh)
        self._known.sort(key=lambda e: int(2 * math.log2(e[0] / floor)) if e[0] > floor else 0)
        self._known_seconds += sum(seconds for seconds, _ in fresh)
        self._publish()

    def again(self, cases: Sequence[str], *, parts: int = 1) -> None:
        """Queue these cases apart from all others, in at least `parts` batches."""
        size = min(math.ceil(len(cases) / parts), self.limits.names) or 1
        self._fixed.extend(CaseBatch(cases[n : n + size]) for n in range(0, len(cases), size))

    def drop(self, cases: Container[str]) -> None:
        """Remove these cases from the queue."""
        self._known = [entry for entry in self._known if entry[1] not in cases]
        self._known_seconds = sum(seconds for seconds, _ in self._known)
        self._unknown = [case for case in self._unknown if case not in cases]

    def drain(self) -> list[str]:
        """Empty the queue, and return the cases that were in it."""
        left = [case for batch in self._fixed for case in batch.cases]
        left += [case for index, total in self._shards for case in self.cases[index::total]]
        left += [case for _, case in reversed(self._known)] + self._unknown
        self._fixed.clear()
        self._shards, self._known, self._unknown, self._known_seconds = [], [], [], 0.0
        self._publish()
        return left

    def urgency(self) -> float:
        """Return the fewest seconds in which the queued cases can finish."""
        longest = self._known[-1][0] if self._known else 0.0
        if self.limits.one_by_one and self._fixed:
            longest = self.costs.timings.cases.get(self._fixed[0].cases[0], 0.0)
        return max(longest, self._pending() / self.limits.width) + self.costs.startup

    def pause(self) -> float:
        """Return how many seconds the next process should wait before it starts."""
        if len(self._ends) < self.limits.shared_gpus:
            return 0.0
        return max(self._last_start + self._stagger() - time.monotonic(), 0.0)

    def _stagger(self) -> float:
        """Return the seconds between two starts, since CUDA creates its contexts one at a time."""
        if not self.limits.shared_gpus:
            return 0.0
        if self._mean() is None:
            return _FIRST_REPORT_SECONDS
        return min(self.costs.startup, _CONTEXT_SECONDS)

    def _least(self) -> float:
        """Return the seconds of work that justify another context, which slows all the others."""
        return _CONTEXTS_OF_WORK * self._stagger()

    def take(self) -> CaseBatch:
        """Remove and return the next batch, and count it as running."""
        if self._fixed:
            batch = self._fixed.popleft()
        elif self.limits.width == 1 and not self._shards:
            batch = self._take_all()
        elif self._shards:
            batch = self._take_shard(self._count())
        elif self._unknown:
            batch = self._take_unknown(min(self._count(), self.limits.names))
        else:
            batch = self._take_known(self._seconds())
        self._last_start = time.monotonic()
        timed, mean = self.costs.timings.cases, self._mean() or 0.0
        self.occupy(id(batch), sum(timed.get(case, mean) for case in batch.cases))
        return batch

    def occupy(self, key: object, seconds: float) -> None:
        """Count a process as running, for so many seconds after its start-up."""
        end = time.monotonic() + self.costs.startup + seconds
        self._ends[key] = self.workload.ends[key] = end
        self._publish()

    def vacate(self, key: object) -> None:
        """Stop counting a process as running."""
        del self._ends[key], self.workload.ends[key]
        self._publish()

    def _publish(self) -> None:
        """Tell the queues of other binaries how much work is left here."""
        self.workload.pending[self] = self._pending()
        if not self:
            del self.workload.pending[self]

    def _mean(self) -> float | None:
        mean = self._usual if self.costs.mean is None else self.costs.mean
        # Batches of one case would otherwise follow each other, each with a context of its own.
        return self.costs.mean_of_firsts if mean is None and self.limits.shared_gpus else mean

    def _untimed(self) -> int:
        return len(self._unknown) + sum(map(self._size, self._shards))

    def _size(self, shard: tuple[int, int]) -> int:
        return len(range(shard[0], len(self.cases), shard[1]))

    def _pending(self) -> float:
        return self._known_seconds + self._untimed() * (self._mean() or 0.0)

    def _share(self) -> float:
        """Return the seconds of work that a free core should take for all cores to end together."""
        busy = seconds_until(self._ends.values())
        width = int(min(self.limits.width, self.fitting()))
        idle = [n * self._stagger() for n in range(max(width - len(busy), 1))]
        free_in = sorted(idle + busy)
        level = total = self._pending()
        for helpers, wait in enumerate(free_in, 1):
            if wait + self._least() >= level and helpers > 1:
                break
            total += wait
            level = total / helpers
        others = self.workload.total() - self._pending() - sum(busy)
        return max(level, self.workload.total() / self.limits.cores if others > _SHORTEST else 0.0)

    def _seconds(self) -> float:
        """Return how many seconds of cases the next batch should have."""
        startup, share = self.costs.startup, self._share()
        if share > _STARTUPS_WORTH_HALVING * startup:
            share /= 2
        longest = max(_LONGEST, _STARTUPS_AT_LONGEST * startup)
        if self.fitting() < self.limits.width:
            # The cases to come may need less of the GPU, which only a new process can show.
            longest = max(_STARTUPS_WORTH_HALVING * startup, _SHORTEST)
        if self.limits.fail_fast:
            longest = _STARTUPS_FOR_UNKNOWN * startup
        return max(min(share, longest), startup / 2, _SHORTEST, self._least())

    def _count(self) -> int:
        """Return how many untimed cases the next batch may have."""
        left, mean = self._untimed(), self._mean()
        affordable = _STARTUPS_FOR_UNKNOWN * self.costs.startup
        if mean is None:
            # Take at least two, since the first case of a process may include a warm-up.
            guessed = _GPU_SAMPLE if self.limits.shared_gpus else affordable / _GUESS
            # On a shared GPU the first batch has a head start, and shows what the cases need.
            most = left // (self.limits.width * (1 if self.limits.shared_gpus else 2))
            return max(min(int(max(guessed, 2, left / 512)), most), 1)
        count = min(self._seconds(), max(affordable, _SHORTEST)) / max(mean, 1e-7)
        if self._usual is None:
            count = min(count, _GROWTH * max(self.costs.samples, 1))
        count = max(round(count), 1)
        return left if (left - count) * mean < self._least() / 2 else count

    def _take_all(self) -> CaseBatch:
        left = self.drain()
        place = {case: number for number, case in enumerate(self.cases)}
        ordered = sorted(left, key=lambda case: place.get(case, 0))
        if self.limits.unfiltered and len(left) >= len(self.cases):
            return CaseBatch(ordered)
        self.add(ordered[self.limits.names :])
        return CaseBatch(ordered[: self.limits.names])

    def _take_known(self, budget: float) -> CaseBatch:
        # A remainder that is not worth a process of its own joins this batch.
        left = len(self._known)
        fits = left <= self.limits.names or (self.limits.unfiltered and left == len(self.cases))
        if fits and self._known_seconds < budget + max(self.costs.startup / 4, self._least() / 2):
            return CaseBatch(self.drain())
        taken: list[str] = []
        while self._known and len(taken) < self.limits.names:
            seconds, case = self._known[-1]
            if taken and seconds / 2 > budget:
                break
            budget -= seconds
            self._known_seconds -= seconds
            self._known.pop()
            taken.append(case)
        return CaseBatch(taken)

    def _take_unknown(self, count: int) -> CaseBatch:
        """Take a few runs of adjacent cases from all over the list.

        Long cases are often adjacent, so a batch is spread out. But adjacent cases share set-ups.
        """
        taken: list[str] = []
        runs = min(count, _RUNS_OF_NEIGHBOURS)
        for run in range(runs):
            length = (count - len(taken)) // (runs - run)
            start = int(run * _GOLDEN % 1 * max(len(self._unknown) - length, 0))
            taken += self._unknown[start : start + length]
            del self._unknown[start : start + length]
        return CaseBatch(taken)

    def _take_shard(self, count: int) -> CaseBatch:
        """Take a shard of about `count` cases.

        Shard i of n halves into shards i and i + n of 2n.
        """
        count = min(count, _LARGEST_SHARD)
        self._shards.sort(key=self._size)
        fitting = next((s for s in self._shards if self._size(s) >= count), self._shards[-1])
        self._shards.remove(fitting)
        index, total = fitting
        while self._size((index, total)) > 1.4 * count:
            self._shards.append((index + total, 2 * total))
            total *= 2
        return CaseBatch(self.cases[index::total], shard=(index, total))
