"""Judges one benchmark from the times of its rounds.

A round runs both sides in random order, so the logarithm of their ratio is as likely to lie above
its true value as below, whatever the noise. The interval is a confidence sequence for that median:
it inverts a sign test whose evidence is a martingale, so it holds at all rounds at once.
"""

import math
import statistics
from bisect import bisect_left, insort
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import NamedTuple

from harness.model.comparison import SpeedVerdict

RISK = 0.01
"""This is the chance that any interval of one command, at any round, misses its true ratio."""
# Real time over CPU time is in this range if a run did not wait, and the CPU's clock is fine.
_BUSY = (0.98, 1.01)


class BenchmarkTime(NamedTuple):
    """The seconds that an iteration of a benchmark took in one process."""

    seconds: float
    """This is real time, or that of the clock which the benchmark asks for."""
    cpu: float | None = None
    """This is CPU time, unless the benchmark asks for a clock."""
    least_wait: float = math.inf
    """This is the smallest ratio of real time to CPU time among the repetitions."""


class SpeedEstimate(NamedTuple):
    """The ratio of the new time to the old, its interval, and what follows from them."""

    verdict: SpeedVerdict
    ratio: float
    interval: tuple[float, float] | None
    is_uneven: bool = False
    """If true, most rounds agree that nothing changed, but others speak against it."""


@dataclass
class PairedTimes:
    """The ratios of a benchmark's rounds, on each clock that it has."""

    _given: list[float] = field(default_factory=list)
    _cpu: list[float] = field(default_factory=list)
    _least_waits: tuple[float, float] = (math.inf, math.inf)

    @property
    def rounds(self) -> int:
        return len(self._given)

    def add(self, old: BenchmarkTime, new: BenchmarkTime) -> None:
        """Record one round."""
        insort(self._given, math.log(new.seconds / old.seconds))
        if old.cpu and new.cpu:
            insort(self._cpu, math.log(new.cpu / old.cpu))
        waits = self._least_waits
        self._least_waits = min(waits[0], old.least_wait), min(waits[1], new.least_wait)

    def estimate(self, threshold: float, risk: float) -> SpeedEstimate:
        """Judge the rounds so far, of which there is at least one.

        Other processes lengthen real time and not CPU time, so that is the better clock for a
        benchmark that never waits. But a change may add waiting, so real time can overrule it.
        """
        bound = math.log1p(threshold)
        given = _estimate(self._given, bound, risk)
        is_busy = all(_BUSY[0] <= wait <= _BUSY[1] for wait in self._least_waits)
        has_changed = given.verdict in (SpeedVerdict.SLOWER, SpeedVerdict.FASTER)
        if has_changed or not is_busy or len(self._cpu) < self.rounds:
            return given
        cpu = _estimate(self._cpu, bound, risk)
        if cpu.verdict is SpeedVerdict.SAME and abs(math.log(given.ratio)) > bound:
            return cpu._replace(verdict=SpeedVerdict.UNCLEAR, is_uneven=True)
        return cpu


def _estimate(logs: list[float], bound: float, risk: float) -> SpeedEstimate:
    """Judge the sorted logarithms of the ratios on one clock."""
    ratio = math.exp(statistics.median(logs))
    if not (rank := _rank(len(logs), risk)):
        return SpeedEstimate(SpeedVerdict.UNCLEAR, ratio, None)
    low, high = logs[rank - 1], logs[-rank]
    estimate = SpeedEstimate(SpeedVerdict.UNCLEAR, ratio, (math.exp(low), math.exp(high)))
    if low > bound:
        return estimate._replace(verdict=SpeedVerdict.SLOWER)
    if high < -bound:
        return estimate._replace(verdict=SpeedVerdict.FASTER)
    if low < -bound or high > bound:
        return estimate
    # The median does not see a slowdown that strikes fewer than half of the processes.
    if abs(statistics.fmean(logs)) > bound:
        return estimate._replace(is_uneven=True)
    return estimate._replace(verdict=SpeedVerdict.SAME)


def fewest_rounds(risk: float) -> int:
    """Return how many rounds it takes to have any interval."""
    return next(rounds for rounds in count(1) if _rank(rounds, risk))


@cache
def _rank(rounds: int, risk: float) -> int:
    """Return k, for an interval from the k-th smallest ratio to the k-th largest, or else 0."""
    # The risk is divided between two clocks, and between the two ends of each one's interval.
    needed = math.log(4 / risk)
    fewer_than_half = range((rounds + 1) // 2)
    return bisect_left(fewer_than_half, True, key=lambda n: _evidence(rounds - n, n) < needed)


def _evidence(above: int, below: int) -> float:
    """Return the log of the odds against a median that has so many ratios above and below it.

    The alternative is a mixture of all higher chances of "above", under Jeffreys's prior.
    """
    from scipy.special import betainc, betaln

    a, b = above + 0.5, below + 0.5
    mixture = float(betaln(a, b)) + math.log(betainc(b, a, 0.5)) - math.log(math.pi / 2)
    return mixture + (above + below) * math.log(2)
