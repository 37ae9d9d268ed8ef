"""Runs a binary as it is registered, and judges it as one process."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from harness.model.errors import RunStopped
from harness.model.results import FAILING, CaseAttempt, CaseRunMode, Verdict
from harness.testing.batching.timing_cache import BinaryTimings
from harness.testing.binary import Binary, CaseName
from harness.testing.ctest import properties
from harness.testing.device_sanitizer import verdicts as device_verdicts
from harness.testing.execution.start_process import learn_gpu_need, start_process
from harness.testing.gpus.benchmarks import names_benchmark
from harness.testing.process import sanitizers, wrappers
from harness.testing.process.launch import TestLaunch
from harness.testing.process.trace import RAN_NO_CASE, TestProcessResults
from harness.testing.program import TestProgram
from harness.testing.recheck.failure_recheck import FailureRecheck
from harness.testing.recheck.trials import RerunResult
from harness.testing.scheduling.leasing import TestProcessLease, take_lease
from harness.testing.verdicts.attempts import AttemptLog

_EMPTY = "the binary has no case. Check its filter, and that the linker keeps its test objects."


@dataclass(eq=False)
class SingleProcessRunner:
    """The runner of a test that gets one verdict, from its exit status and CTest's properties."""

    program: TestProgram
    case: CaseName
    timings: BinaryTimings
    log: AttemptLog
    recheck: FailureRecheck
    empty: bool
    """If true, the binary was listed and has no case."""
    shares_process = False

    def __post_init__(self) -> None:
        self.cases = [self.case]
        self.recheck.register(self)

    def expected(self, cases: Sequence[CaseName]) -> float:
        """Estimate the seconds that the test takes."""
        return (self.timings.cases.get(self.case) if self.case else self.timings.seconds) or 0.0

    async def run(self) -> None:
        """Run the test, retry and recheck it if it fails, and report its result."""
        case, log = self.case, self.log
        try:
            needs_own_gpu = case in self.timings.needs_own_gpu or names_benchmark(case or "")
            seen = await self._attempt(may_share_gpu=not needs_own_gpu)
            log.add(seen.attempts, CaseRunMode.WHOLE, seen.execution)
            if shared := log.take_awaiting_own_gpu():
                restored = await self.recheck.rerun_if_files_changed(self, self.cases)
                seen = restored[0] if restored else await self._attempt()
                log.add(seen.attempts, CaseRunMode.WHOLE, seen.execution)
                self.program.demand.compare(shared, seen.attempts)
            for _ in range(self.program.context.policy.retries):
                if log.failing():
                    log.retried(case, (await self._attempt()).attempts[case], CaseRunMode.WHOLE)
            await self.recheck.settle(self)
        finally:
            log.close()

    async def _attempt(self, *, may_share_gpu: bool = False) -> RerunResult:
        workload, expected = self.program.context.workload, self.expected(self.cases)
        workload.pending[self] = expected
        try:
            cost = self.program.binary.properties.get("COST", 0.0)
            lease = await take_lease(
                self.program, expected or cost, cases=self.cases, may_share_gpu=may_share_gpu
            )
            workload.pending[self], workload.ends[self] = 0.0, time.monotonic() + expected
            return await self.observe(self.cases, lease)
        finally:
            workload.pending.pop(self, None)
            workload.ends.pop(self, None)

    async def observe(self, cases: Sequence[CaseName], lease: TestProcessLease) -> RerunResult:
        """Run the test once, and record only its time."""
        judged, execution = await start_process(self.program, lease, self._judge, self.cases)
        if not judged:
            if self.program.context.stop.is_set():
                raise RunStopped
            return RerunResult({}, execution)
        learn_gpu_need(self.program, lease, execution, [judged])
        if self.case:
            self.timings.cases[self.case] = judged.seconds
        else:
            self.timings.seconds = judged.seconds
        return RerunResult({self.case: judged}, execution)

    def _judge(self, launch: TestLaunch) -> CaseAttempt | None:
        """Run the test and return its verdict, or None if the process was abandoned."""
        binary = self.program.binary
        if why := properties.missing_file(binary):
            return CaseAttempt(verdict=Verdict.FAILED, message=why)
        framework = None if wrappers.may_leave_host(launch.prefix) else binary.framework
        trace = framework.run_whole(launch) if framework else TestProcessResults(ending=launch())
        if trace.ending.abandoned:
            return None
        if trace.outcome.code and trace.began:
            # A suite's failed set-up is printed as a skip.
            binary = replace(binary, properties=binary.deciding_properties)
        judged = _corrected(properties.judge(binary, trace.outcome), binary, trace, self.empty)
        if log := trace.ending.device_log:
            judged = device_verdicts.judge_whole(log, judged)
        elif why := self.program.why_unchecked:
            judged = device_verdicts.unchecked(judged, why)
        report = trace.ending.report
        if not report or sanitizers.report_in(judged.message) or not self.program.is_checked:
            return judged
        return sanitizers.failed_by(report, judged)


def _corrected(
    judged: CaseAttempt, binary: Binary, trace: TestProcessResults, empty: bool
) -> CaseAttempt:
    """Undo the ways in which CTest's rules take a framework's failure for a pass."""
    failures = [f"{case}: {a.message}" for case, a in trace.ended.items() if a.verdict in FAILING]
    outside = [trace.global_failure.message] if trace.global_failure else []
    reported = "\n".join([*failures, *outside])
    if judged.verdict in FAILING:
        reported = reported or ("the binary has no case" if empty else "")
        return structs.replace(judged, message=f"{judged.message}\n{reported}".strip())
    if judged.verdict is not Verdict.PASSED or not trace.outcome.ok:
        return judged
    if trace.began and not trace.finished:
        return structs.replace(judged, verdict=Verdict.CRASHED, message=reported or "exit status 0")
    if reported and not any(map(binary.properties.get, ("WILL_FAIL", "PASS_REGULAR_EXPRESSION"))):
        message = f"the binary exited with 0, though it reported a failure\n{reported}"
        return structs.replace(judged, verdict=Verdict.FAILED, message=message)
    if empty or (trace.silent and binary.has_cases):
        message = _EMPTY if empty else RAN_NO_CASE
        return structs.replace(judged, verdict=Verdict.SKIPPED, message=message)
    return judged
