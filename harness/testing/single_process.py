"""Runs a binary as it is registered, and judges it as one process."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from harness.model.errors import Stopped
from harness.model.results import FAILING, Attempt, Verdict, Way
from harness.testing import launchers, properties, sanitizers
from harness.testing.binary import Binary, Case
from harness.testing.launch import Launch
from harness.testing.lease import Lease
from harness.testing.leasing import take_lease
from harness.testing.memory import Memory
from harness.testing.program import Program
from harness.testing.recheck.recheck import FailureRecheck
from harness.testing.recheck.steps import Observation
from harness.testing.starting import start_process
from harness.testing.trace import Trace
from harness.testing.verdicts.attempts import AttemptLog

_EMPTY = "it has no case. Check its filter, and that the linker keeps its test objects."
_SILENT = "it exited with 0 before it ran any case"


class SingleProcessRunner:
    """A test that gets one verdict: a plain test, or a binary that CTest's properties judge."""

    shares_process = False

    def __init__(
        self,
        program: Program,
        case: Case,
        memory: Memory,
        log: AttemptLog,
        recheck: FailureRecheck,
        *,
        empty: bool,
    ) -> None:
        """`empty` means that it was listed, and has no case."""
        self.program = program
        self.memory = memory
        self.log = log
        self.cases = [case]
        self._case = case
        self._recheck = recheck
        self._empty = empty
        recheck.enrol(self)

    def expected(self, cases: Sequence[Case]) -> float:
        return (self.memory.cases.get(self._case) if self._case else self.memory.seconds) or 0.0

    async def run(self) -> None:
        case, log = self._case, self.log
        try:
            seen = await self._attempt()
            log.add(seen.attempts.items(), Way.WHOLE, seen.execution)
            for _ in range(self.program.stage.policy.retries):
                if log.failing():
                    log.retried(case, (await self._attempt()).attempts[case], Way.WHOLE)
            await self._recheck.settle(self)
        finally:
            log.close()

    async def _attempt(self) -> Observation:
        load, expected = self.program.stage.load, self.expected(self.cases)
        load.pending[self] = expected
        try:
            cost = self.program.binary.properties.get("COST", 0.0)
            lease = await take_lease(self.program, expected or cost, cases=self.cases)
            load.pending[self], load.ends[self] = 0.0, time.monotonic() + expected
            return await self.observe(self.cases, lease, math.inf)
        finally:
            load.pending.pop(self, None)
            load.ends.pop(self, None)

    async def observe(self, cases: Sequence[Case], lease: Lease, patience: float) -> Observation:
        judge = partial(_judge, self.program, empty=self._empty)
        judged, execution = await start_process(
            self.program, lease, judge, self.cases, patience=patience
        )
        if not judged:
            if self.program.stage.stop.is_set():
                raise Stopped
            return Observation({}, execution)
        if self._case:
            self.memory.cases[self._case] = judged.seconds
        else:
            self.memory.seconds = judged.seconds
        return Observation({self._case: judged}, execution)


def _judge(program: Program, launch: Launch, *, empty: bool) -> Attempt | None:
    """Run the test and return its verdict, or None if the process was abandoned."""
    binary = program.binary
    if why := properties.missing_file(binary):
        return Attempt(verdict=Verdict.FAILED, message=why)
    framework = None if launchers.may_leave_host(launch.prefix) else binary.framework
    trace = framework.run_whole(launch) if framework else Trace(ending=launch())
    if trace.ending.abandoned:
        return None
    if trace.outcome.code and trace.began:
        # A suite's failed set-up is printed as a skip.
        binary = replace(binary, properties=binary.deciding_properties)
    judged = _corrected(properties.judge(binary, trace.outcome), binary, trace, empty=empty)
    report = trace.ending.report
    if not report or sanitizers.report_in(judged.message) or not program.is_checked:
        return judged
    return sanitizers.failed_by(report, judged)


def _corrected(judged: Attempt, binary: Binary, trace: Trace, *, empty: bool) -> Attempt:
    """Undo the ways in which CTest's rules take a framework's failure for a pass."""
    failures = {
        f"{case}: {attempt.message}": attempt
        for case, attempt in trace.ended.items()
        if attempt.verdict in FAILING
    }
    said = "\n".join([*failures, *([trace.complaint.message] if trace.complaint else [])])
    if judged.verdict in FAILING:
        said = said or ("it has no case" if empty else "")
        return structs.replace(judged, message=f"{judged.message}\n{said}".strip())
    if judged.verdict is not Verdict.PASSED or not trace.outcome.ok:
        return judged
    if trace.began and not trace.finished:
        return structs.replace(judged, verdict=Verdict.CRASHED, message=said or "exit status 0")
    if said and not any(map(binary.properties.get, ("WILL_FAIL", "PASS_REGULAR_EXPRESSION"))):
        message = f"it exits with 0 after a failure\n{said}"
        return structs.replace(judged, verdict=Verdict.FAILED, message=message)
    if empty or (trace.silent and binary.has_cases):
        return structs.replace(
            judged, verdict=Verdict.SKIPPED, message=_EMPTY if empty else _SILENT
        )
    return judged
