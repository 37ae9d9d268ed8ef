"""Measures whether a build between the two sides of a pair has the pair's regressions."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from harness.compare.benchmarks.comparison import compare_benchmarks
from harness.compare.benchmarks.records import BenchmarkSettings
from harness.compare.kernels.reading import list_side_kernels
from harness.compare.kernels.spill_tracking import SpillTracker
from harness.compare.readings import SideReading
from harness.compare.side import BuiltSide
from harness.compare.side_builder import UnusableSide, locked_again
from harness.model.comparison import BenchmarkChange, ComparedPair, KernelChange
from harness.triage import BisectVerdict

Regression = KernelChange | BenchmarkChange
_GOOD, _BAD, _UNKNOWN = BisectVerdict.GOOD, BisectVerdict.BAD, BisectVerdict.UNKNOWN


class StepResult(NamedTuple):
    """Whether one build has a regression."""

    verdict: BisectVerdict
    measured: str
    """This is the measurement in words, such as `96 bytes of spills`."""


NO_RESULT = StepResult(_UNKNOWN, "no measurement")


class ProbedSide(NamedTuple):
    """A build between the two sides, with the spills of the kernels in question."""

    side: BuiltSide
    spills: Mapping[KernelChange, int | None]


class RegressionProbe:
    """The regressions of one pair whose origin is still sought, and the means to measure them."""

    def __init__(
        self, pair: ComparedPair, old: SideReading, new: SideReading, settings: BenchmarkSettings
    ) -> None:
        self.open = pair.regressions
        self._old, self._settings = old.side, settings
        self._trackers = {
            each: SpillTracker(each, old.kernels.kernels, new.kernels.kernels)
            for each in self.open
            if isinstance(each, KernelChange)
        }

    def read(self, side: BuiltSide) -> ProbedSide:
        """Read the kernels of a side that has just been built."""
        trackers = {each: t for each, t in self._trackers.items() if each in self.open}
        with_dumps = any(tracker.needs_dumps for tracker in trackers.values())
        kernels = list_side_kernels(side, with_dumps=with_dumps) if trackers else []
        return ProbedSide(side, {each: t.spill_bytes_in(kernels) for each, t in trackers.items()})

    def judge(self, probed: ProbedSide) -> dict[Regression, StepResult]:
        """Judge each open regression, for which the benchmarks have to run."""
        results: dict[Regression, StepResult] = {
            kernel: judge_spills(kernel, spills) for kernel, spills in probed.spills.items()
        }
        if slower := [each for each in self.open if isinstance(each, BenchmarkChange)]:
            measured = self._measure(probed.side, slower)
            results |= {b: judge_speed(b, measured.get((b.binary, b.name))) for b in slower}
        return results

    def _measure(
        self, side: BuiltSide, slower: list[BenchmarkChange]
    ) -> dict[tuple[str, str], BenchmarkChange]:
        """Compare a build's benchmarks with the old side's."""
        only = frozenset((each.binary, each.name) for each in slower)
        # A threshold halfway between the sides is decided as quickly from either of them.
        settings = replace(self._settings, only=only, threshold=min(map(_halfway, slower)) - 1)
        try:
            with locked_again(self._old, side):
                changes = compare_benchmarks(self._old, side, settings).changes
        except UnusableSide as error:
            settings.progress(f"no benchmark was run: {error}")
            return {}
        return {(each.binary, each.name): each for each in changes}


def result_of_side(regression: Regression, *, is_new: bool) -> StepResult:
    """Return what the comparison itself has measured of its old or its new side."""
    if isinstance(regression, KernelChange):
        spills = regression.spill_bytes[1] if is_new else regression.former_spill_bytes
        return judge_spills(regression, spills)
    if is_new:
        return StepResult(_BAD, _of_old_time(regression.ratio or 1))
    return StepResult(_GOOD, "the old time")


def judge_spills(regression: KernelChange, spills: int | None) -> StepResult:
    """Say whether a kernel spills more than on the old side."""
    if spills is None:
        return NO_RESULT
    is_bad = spills > (regression.former_spill_bytes or 0)
    return StepResult(
        _BAD if is_bad else _GOOD, f"{spills} bytes of spills" if spills else "no spills"
    )


def judge_speed(regression: BenchmarkChange, measured: BenchmarkChange | None) -> StepResult:
    """Say whether a benchmark's time is that of the new side rather than that of the old one."""
    if not (measured and measured.interval and regression.interval):
        return NO_RESULT
    (low, high), halfway = measured.interval, _halfway(regression)
    is_not_old, is_not_new = low > 1, high < regression.interval[0]
    if low > halfway or high < halfway:
        verdict = _BAD if low > halfway else _GOOD
    elif is_not_old != is_not_new:
        verdict = _BAD if is_not_old else _GOOD
    else:
        verdict = _UNKNOWN
    return StepResult(verdict, _of_old_time(measured.ratio or 1))


def _halfway(regression: BenchmarkChange) -> float:
    return math.sqrt(regression.ratio or 1)


def _of_old_time(ratio: float) -> str:
    return f"{ratio:.2f} x the old time"
