"""Groups the cases of a binary that may share a process, and runs any batch of them."""

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice

from msgspec.structs import replace

from harness.model.errors import RunStopped
from harness.model.results import CaseAttempt, CaseRunMode, Verdict, first_few
from harness.testing.batching.timing_cache import BinaryTimings
from harness.testing.device_sanitizer.attribution import DeviceFaultLocator
from harness.testing.execution.start_process import learn_gpu_need, start_process
from harness.testing.frameworks.base import TestFramework
from harness.testing.process import sanitizers
from harness.testing.process.launch import ProgressCallback, TestLaunch
from harness.testing.process.monitor import CaseBatch
from harness.testing.process.trace import TestProcessResults
from harness.testing.program import TestProgram
from harness.testing.scheduling.leasing import TestIsolation, TestProcessLease, take_lease


@dataclass
class CaseGroup:
    """The cases of one binary that have the same settings, and so may share a process."""

    program: TestProgram
    framework: TestFramework
    cases: Sequence[str]
    listed: Sequence[str] | None
    """The binary runs these cases when it has no filter. It is None if they are not known."""
    timings: BinaryTimings
    ignores_filter: bool = False
    """If true, the binary's main() ignores a filter."""

    @property
    def by_case(self) -> bool:
        """Return whether the project gives each case a process of its own."""
        return bool(self.program.binary.cases)

    @property
    def can_split(self) -> bool:
        """Return whether nothing that is known about the binary forbids splitting it."""
        if self.program.is_mpi or self.ignores_filter:
            return False
        split = self.program.rule.split
        return not self.timings.lesson if split is None else split

    @property
    def is_split(self) -> bool:
        """Return whether the harness, and not the project, decides which cases share a process."""
        return self.can_split and self.program.wants_split

    @property
    def has_workers(self) -> bool:
        """Return whether one process runs the cases side by side, in workers of its own."""
        return self.framework.is_parallel and self.is_split

    @property
    def is_sequential(self) -> bool:
        """Return whether the group runs only one process at a time."""
        if not self.by_case:
            return not self.is_split
        program = self.program
        in_order = program.context.conflicts.runs_in_order(program.binary.name)
        return in_order or program.is_mpi or self.ignores_filter or program.rule.split is False

    @property
    def rerun_isolation(self) -> TestIsolation:
        """Return which tests have to keep away from a rerun of some of these cases."""
        return TestIsolation.BINARY if self.is_sequential else TestIsolation.NO

    @property
    def selects_by_shard(self) -> bool:
        """Return whether single cases have to be selected by shard, since filters are ignored."""
        return self.ignores_filter and self.framework.can_shard and bool(self.listed)

    @property
    def complete(self) -> bool:
        """Return whether the group holds every case of the binary."""
        return self.listed is not None and len(self.cases) == len(self.listed)

    def _way(self, cases: Sequence[str], workers: int) -> CaseRunMode:
        """Return whether a process with these cases is the whole binary, a batch or one case."""
        if not workers and not self.by_case and len(cases) == len(self.cases):
            return CaseRunMode.WHOLE
        return CaseRunMode.ALONE if len(cases) == 1 and not workers else CaseRunMode.BATCH

    def is_projects_way(self, way: CaseRunMode) -> bool:
        """Return whether the project itself runs the cases in this way."""
        return way is (CaseRunMode.ALONE if self.by_case else CaseRunMode.WHOLE)

    def expected(self, cases: Sequence[str]) -> float:
        """Estimate the seconds of one process with these cases."""
        timed = self.timings.cases
        return (self.timings.startup or 0.0) + sum(timed.get(case, 0.0) for case in cases)

    async def run_cases(
        self, cases: Sequence[str], isolation: TestIsolation, max_wait: float = math.inf
    ) -> TestProcessResults:
        """Wait for a lease, and run these cases in one process."""
        lease = await take_lease(self.program, self.expected(cases), isolation, cases=cases)
        lease.max_wait = max_wait
        return await self.run_leased(cases, lease)

    async def run_leased(self, cases: Sequence[str], lease: TestProcessLease) -> TestProcessResults:
        """Run these cases in one process. Raise RunStopped if the run stops meanwhile."""
        trace = await self.run(self.selecting(CaseBatch(cases)), lease)
        if trace.ending.abandoned and self.program.context.stop.is_set():
            raise RunStopped
        return trace

    async def run(
        self, batch: CaseBatch, lease: TestProcessLease, progress: ProgressCallback | None = None
    ) -> TestProcessResults:
        """Run the batch in one process, and check for stray cases, overruns and sanitizers."""

        def act(launch: TestLaunch) -> TestProcessResults:
            if launch.sanitizer:
                return self._locator(launch).run(batch)
            return self.framework.run(dataclasses.replace(launch, progress=progress), batch)

        trace, execution = await start_process(self.program, lease, act, batch.cases)
        trace.execution, trace.way = execution, self._way(batch.cases, lease.workers)
        if not trace.ending.device_log:
            self._check_extras(batch, trace)
        self._check_limits(trace)
        self._check_reports(trace)
        attempts = [*trace.ended.values(), *filter(None, [trace.failure_outside_cases])]
        learn_gpu_need(self.program, lease, execution, attempts)
        return trace

    def _locator(self, launch: TestLaunch) -> DeviceFaultLocator:
        def run_process(launch: TestLaunch, batch: CaseBatch) -> TestProcessResults:
            self._check_extras(batch, trace := self.framework.run(launch, batch))
            return trace

        return DeviceFaultLocator(
            launch=launch,
            run_process=run_process,
            select=lambda cases: self.selecting(CaseBatch(cases)),
            most_cases=lambda: 1 if self.selects_by_shard else self.framework.max_names,
        )

    def selecting(self, batch: CaseBatch) -> CaseBatch:
        """Return the batch with the most reliable way to select its cases."""
        if self.complete and len(batch.cases) == len(self.cases):
            return CaseBatch(batch.cases, everything=True)
        if self.selects_by_shard and len(batch.cases) <= 1:
            total = len(self.listed or ()) + 1
            index = self._positions[batch.cases[0]] if batch.cases else total - 1
            return CaseBatch(batch.cases, shard=(index, total))
        return batch

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {case: index for index, case in enumerate(self.listed or ())}

    def _check_extras(self, batch: CaseBatch, trace: TestProcessResults) -> None:
        """Handle cases that ran without being asked for, which show that main() selects its own."""
        if trace.garbled or not (extras := trace.ended.keys() - batch.cases):
            return
        if skipped := sorted(case for case in extras if self.program.rules.of(case).skip):
            self.program.context.note(
                f"{self.program.binary.name} ran {first_few(skipped)} in spite of a rule's skip, "
                "since its filter cannot leave that out. The result does not count."
            )
        missing = [case for case in batch.cases if case not in trace.ended]
        if batch.everything and trace.finished and len(missing) == len(extras):
            # Names that hold a time or an address differ in each process, but keep their places.
            listed_as = dict(zip((c for c in trace.ended if c in extras), missing, strict=True))
            trace.ended = {listed_as.get(case, case): a for case, a in trace.ended.items()}
            return
        if not (batch.everything or batch.shard):
            # Names that a filter cannot spell are sent as wildcards, which may match others.
            loose = [re.sub(r"[^\w./]", "*", case).lower() for case in batch.cases]
            sample = (extra.lower() for extra in islice(extras, 3))
            self.ignores_filter |= not all(any(fnmatchcase(e, p) for p in loose) for e in sample)
        for case in sorted(extras - self._positions.keys() if self.listed else ()):
            attempt = trace.ended[case]
            is_harmless = attempt.verdict in (Verdict.PASSED, Verdict.SKIPPED)
            if not (is_harmless or trace.global_failure):
                message = f"the binary does not list {case}, but that case ran: {attempt.verdict}"
                trace.global_failure = replace(attempt, message=f"{message}\n{attempt.message}")

    def _check_reports(self, trace: TestProcessResults) -> None:
        """Fail a case for a sanitizer's report that left the exit status 0, as a child's does."""
        if not (trace.ending.report and trace.outcome.ok and self.program.is_checked):
            return
        reports = {case: sanitizers.report_in(each.output) for case, each in trace.ended.items()}
        for case in (at_fault := [case for case, report in reports.items() if report]):
            trace.ended[case] = sanitizers.failed_by(reports[case], trace.ended[case])
        if not (at_fault or trace.problem):
            passed = CaseAttempt(verdict=Verdict.PASSED, output=trace.outcome.output)
            trace.problem = sanitizers.failed_by(trace.ending.report, passed)

    def _check_limits(self, trace: TestProcessResults) -> None:
        """Fail the cases that overran unnoticed, while another rank or worker made progress."""
        if self.program.is_mpi or self.framework.is_parallel:
            for case, attempt in trace.ended.items():
                if attempt.seconds > self.program.limit(case) and attempt.verdict is Verdict.PASSED:
                    message = f"the case took {attempt.seconds:.0f} s, which is over its time limit"
                    trace.ended[case] = replace(attempt, verdict=Verdict.TIMED_OUT, message=message)
