"""Estimates the fraction of a GPU that one more process of a binary takes.

That is its memory with a margin, or the time for which it keeps the GPU busy, whichever is the
larger part. Both come from the binary's latest processes. Until one has ended, the binary is taken
to be like the run's others. The run's very first process starts alone.
"""

import math
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import median_high
from typing import Any

from harness.model.results import FAILING, CaseAttempt, Verdict
from harness.testing.batching.timing_cache import BinaryTimings, ProcessGpuNeed
from harness.testing.binary import CaseName
from harness.testing.gpus.meter import GpuMeter, GpuUse

LEAST_FRACTION = 0.001
_MARGIN = 1.5
# Two processes that keep a GPU busy still gain, since one starts while the other works.
_MOST_FOR_BUSY = 0.5
_LATEST = 5
# Until so many of a binary's processes have ended, any one that is running may be the typical one.
_FEWEST = 3
# Two processes with this fraction do not fit on a GPU, but a listing fits beside one.
_UNKNOWN = 0.9
# A process that has made no context after this long may never make one.
_PATIENCE_SECONDS = 2.0
_HALVING_SECONDS = 1.0
# CUDA makes one context at a time. On an H100 each takes about this long.
_CONTEXT_SECONDS = 0.2
_MEMORY = re.compile(r"memory|alloc", re.IGNORECASE)


@dataclass(frozen=True)
class FixedGpuClaim:
    """The claim of a process whose fraction of a GPU does not depend on measurements."""

    part: float

    def fraction(self, uuid: str) -> float:
        return self.part

    def start_up(self) -> float:
        return 0.0


@dataclass
class MeasuredGpuNeeds:
    """What the latest processes of a run needed, in all of its cells."""

    of_any: deque[ProcessGpuNeed] = field(default_factory=lambda: deque(maxlen=_LATEST))
    by_binary: dict[str, list[ProcessGpuNeed]] = field(default_factory=dict)
    ended: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, eq=False)
class GpuDemand:
    """The claim of a binary's processes, which follows what the meter shows."""

    binary: str
    timings: BinaryTimings
    meter: GpuMeter
    measured: MeasuredGpuNeeds

    @property
    def _latest(self) -> list[ProcessGpuNeed]:
        return self.measured.by_binary.get(self.binary, self.timings.gpu_needs)

    @property
    def is_known(self) -> bool:
        """Return whether a process of the binary has been measured, in this run or before."""
        return bool(self._latest)

    def fraction(self, uuid: str) -> float:
        """Return the fraction of this GPU that one more process takes."""
        if not self.meter.is_metered(uuid):
            return 1.0
        running = self.meter.running()
        own = [use for use in running if use.binary == self.binary]
        needs = [*map(_need, own)] if self.measured.ended[self.binary] < _FEWEST else []
        if latest := self._latest:
            memory, busy = (median_high(column) for column in zip(*latest, strict=True))
            return self._largest([*needs, ProcessGpuNeed(int(memory), busy)], uuid)
        like_others = self._largest([*self.measured.of_any, *map(_need, running)], uuid)
        if not self.measured.of_any:
            like_others = max(like_others, self._doubt(running))
        return max(self._largest(needs, uuid), min(like_others, self._doubt(own) if own else 1.0))

    def _largest(self, needs: Collection[ProcessGpuNeed], uuid: str) -> float:
        """Return the fraction that suits all of these needs. It is whole if they do not fit now."""
        memory = _MARGIN * max((need.memory for need in needs), default=0)
        busy = min(max((need.busy for need in needs), default=0.0), _MOST_FOR_BUSY)
        if memory > self.meter.free(uuid):
            return 1.0
        return max(memory / self.meter.available(uuid), busy, LEAST_FRACTION)

    def _doubt(self, running: Iterable[GpuUse]) -> float:
        """Return the fraction to allow for what these processes have yet to show.

        It halves every second, so that one long test does not keep the GPU to itself.
        """
        now = self.meter.now()
        shown = (min(use.context_made, use.start + _PATIENCE_SECONDS) for use in running)
        halvings = max(now - min(shown, default=now), 0.0) // _HALVING_SECONDS
        return _UNKNOWN * math.pow(0.5, halvings)

    def start_up(self) -> float:
        """Return how long a process occupies the driver, which is not at all without a context."""
        if self._latest and not any(need.memory for need in self._latest):
            return 0.0
        return min(self.timings.context or _CONTEXT_SECONDS, _CONTEXT_SECONDS)

    def record(self, use: GpuUse, attempts: Iterable[CaseAttempt], *, was_shared: bool) -> None:
        """Learn from a process that has ended.

        Readings miss memory that is held for a moment, or was never granted. So a process that
        may have suffered from sharing counts as needing the whole GPU.
        """
        need = _need(use)
        if was_shared and any(_may_have_suffered(attempt, use) for attempt in attempts):
            own = need._replace(memory=use.available)
        else:
            own = need
        self.measured.of_any.append(need)
        self.measured.ended[self.binary] += 1
        latest = [*self._latest, own][-_LATEST:]
        self.measured.by_binary[self.binary] = self.timings.gpu_needs = latest

    def compare(
        self, shared: Mapping[CaseName, CaseAttempt], alone: Mapping[Any, CaseAttempt]
    ) -> None:
        """Give its own GPU, from now on, to each case that passed alone and not on a shared one."""
        both = shared.keys() & alone.keys()
        passed = (case for case in both if alone[case].verdict is Verdict.PASSED)
        self.timings.needs_own_gpu.update(passed)


def _need(use: GpuUse) -> ProcessGpuNeed:
    return ProcessGpuNeed(use.memory, round(use.busy, 3))


def _may_have_suffered(attempt: CaseAttempt, use: GpuUse) -> bool:
    if attempt.verdict is Verdict.SKIPPED:
        return 2 * use.peak > use.available or bool(_MEMORY.search(attempt.message))
    return attempt.verdict in FAILING
