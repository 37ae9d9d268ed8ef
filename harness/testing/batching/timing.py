"""Measures what a binary's processes and cases cost, and how much work a run has left."""

import time
from collections.abc import Iterable
from statistics import fmean, median

from harness.testing.batching.timing_cache import BinaryTimings
from harness.testing.process.trace import TestProcessResults

# The harness spends this long on starting and following a process.
_OWN_SECONDS = 0.002
_NOTABLE_WARMUP = 0.02
# Contexts start one after another, so a process may wait for those of many others.
_LONGEST_WARMUP = 20


class RemainingTestWork:
    """The expected seconds of test work that are left in all cells, by the runner that has them."""

    def __init__(self) -> None:
        self.pending: dict[object, float] = {}
        self.ends: dict[object, float] = {}
        """Each running process is expected to end at this time."""

    def total(self) -> float:
        """Return the seconds of work that are queued or running."""
        return sum(self.pending.values()) + sum(seconds_until(self.ends.values()))


def seconds_until(ends: Iterable[float]) -> list[float]:
    """Return the seconds from now until each of these times."""
    now = time.monotonic()
    return [max(end - now, 0.0) for end in ends]


class CaseCostModel:
    """An estimate of what a binary's processes and cases cost, which updates its cached timings.

    Noise only ever adds time, so the smallest measurement is used.
    """

    def __init__(self, timings: BinaryTimings) -> None:
        self.timings = timings
        self.samples = 0
        self._sum = 0.0
        self._startups: list[float] = []
        self._warmups: list[float] = []
        self._firsts: dict[str, float] = {}

    @property
    def startup(self) -> float:
        """Return the seconds that one more process costs, apart from its cases."""
        return (self.timings.startup or 0.0) + self._warmup + _OWN_SECONDS

    @property
    def _warmup(self) -> float:
        """Return the extra seconds of a first case. Cases of unequal length hide a context."""
        return max(self.timings.warmup, self.timings.context)

    @property
    def mean(self) -> float | None:
        """Return the mean seconds of the cases measured in this run, if there are any."""
        return self._sum / self.samples if self.samples else None

    @property
    def mean_of_firsts(self) -> float | None:
        """Return the mean seconds of the cases that began a process, with their warm-up."""
        return fmean(self._firsts.values()) if self._firsts else None

    def record(self, trace: TestProcessResults) -> None:
        """Update the estimates from a process that has ended."""
        times = {c: a.seconds for c, a in trace.ended.items() if c not in trace.unstarted}
        if trace.ending.abandoned or trace.garbled or not times:
            return
        total = sum(times.values())
        busy = max(trace.ending.busy, total)
        if trace.finished and not trace.problem:
            self._startups.append(max(trace.outcome.seconds - busy, 0.0))
            self.timings.startup = min(self._startups)
        # Frameworks round their times, and leave out the set-up of suites.
        slack = (busy - total) / len(times)
        first = next(iter(times))
        self._firsts[first] = times.pop(first) + slack
        if times:
            usual = self.timings.cases.get(first, median(times.values()) + slack)
            self._warmups.append(max(self._firsts[first] - usual, 0.0))
            self.timings.warmup = min(self._warmups)
        self.timings.cases.update((case, seconds + slack) for case, seconds in times.items())
        self.samples += len(times)
        self._sum += sum(times.values()) + slack * len(times)

    def commit(self) -> None:
        """Store the time of each case that came first in its process, without the warm-up."""
        warmup, cases = self._warmup, self.timings.cases
        for case, seconds in self._firsts.items():
            own = max(seconds - warmup, 0.0)
            if warmup > _NOTABLE_WARMUP and seconds < _LONGEST_WARMUP * warmup:
                own = min(own, cases.get(case, self.mean or own))
            cases[case] = own
        self._firsts.clear()
