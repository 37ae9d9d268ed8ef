"""Divides a group's cases into those that may share a GPU, and those that then run alone."""

import math
from collections.abc import Sequence

from harness.model.results import CaseAttempt
from harness.scheduler.gpus import processes_that_fit
from harness.testing.batching.case_queue import CaseQueue
from harness.testing.binary import CaseName
from harness.testing.execution.case_group import CaseGroup
from harness.testing.gpus.benchmarks import names_benchmark
from harness.testing.process.trace import TestProcessResults
from harness.testing.verdicts.attempts import AttemptLog

_CASES_TO_MEASURE = 4


class GroupGpuSharing:
    """The two phases of a group's batches: first on shared GPUs, and then each on its own."""

    def __init__(self, group: CaseGroup, log: AttemptLog) -> None:
        self.is_allowed = True
        """If true, the next batch may share its GPU."""
        self._group, self._program, self._log = group, group.program, log
        self._set_aside: set[CaseName] = set()
        self._void: dict[CaseName, CaseAttempt] = {}
        """These attempts on a shared GPU are being repeated."""

    def fitting(self) -> float:
        """Return how many processes fit on the GPUs, if that may be fewer than the width."""
        needs, claim = self._program.needs, self._program.gpu_claim
        if not needs.gpus or self._program.processes_per_gpu == 1:
            return math.inf
        if not self.is_allowed:
            return processes_that_fit(needs.devices, needs.gpus, 1)
        return processes_that_fit(needs.devices, needs.gpus, claim) if claim else math.inf

    def cases_to_measure(self) -> int:
        """Return how many cases go first, to show how many workers the process of the rest gets."""
        demand = self._program.demand
        is_unmeasured = self._program.gpu_claim is demand and not demand.is_known
        return _CASES_TO_MEASURE if is_unmeasured and self._group.has_workers else 0

    def set_aside(self, cases: Sequence[str]) -> Sequence[str]:
        """Set aside the cases that must not share a GPU, and return the others."""
        program, known = self._program, self._group.timings.needs_own_gpu
        if not program.gpus or program.processes_per_gpu == 1:
            return cases
        own = {case for case in cases if case in known}
        if program.processes_per_gpu is None:
            own.update(filter(names_benchmark, cases))
            if program.rules.vary:
                own.update(case for case in cases if program.rules.of(case).allow_flaky is False)
        if None in known or (own and self._group.is_sequential):
            self.is_allowed = False
            return cases
        self._set_aside |= own
        return [case for case in cases if case not in own] if own else cases

    def queue_for_own_gpu(self, queue: CaseQueue) -> None:
        """Queue the cases that were set aside, and those whose attempt on a shared GPU is void."""
        group, own = self._group, self._set_aside
        if group.is_split or group.by_case:
            self._void |= (void := self._log.take_awaiting_own_gpu())
            own.update(void)
        if cases := [case for case in group.cases if case in own] if own else []:
            self.is_allowed = False
            parts = int(min(queue.limits.width, self.fitting()))
            queue.again(cases, parts=parts if group.is_split else len(cases))
        own.clear()

    def learn(self, trace: TestProcessResults) -> None:
        """Remember the cases that have passed in this process, but had not on a shared GPU."""
        if self._void:
            self._program.demand.compare(self._void, trace.ended)
