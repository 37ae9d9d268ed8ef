"""Runs a binary as it is registered, and judges it as one process."""

import math
import time
from dataclasses import replace

from msgspec import structs

from harness.model.errors import Stopped
from harness.model.results import FAILING, Attempt, Verdict, Way
from harness.testing import launchers, properties
from harness.testing.binary import BadRegistration, Binary
from harness.testing.budget import RUN_ENDED, Budget
from harness.testing.confirm import PASSES_ALONE, PASSES_ON_RETRY
from harness.testing.launch import Launch
from harness.testing.ledger import Case, Ledger
from harness.testing.memory import Memory
from harness.testing.program import Apart, Program
from harness.testing.trace import Trace

_EMPTY = "it has no case. Check its filter, and that the linker keeps its test objects."


async def run_whole(
    program: Program, case: Case, memory: Memory, ledger: Ledger, *, empty: bool = False
) -> None:
    """`empty` means that it was listed, and has no case."""
    stage, binary = program.stage, program.binary
    timed = memory.cases.get(case) if case else memory.seconds
    expected = timed or binary.properties.get("COST", 0.0)

    async def attempt(apart: Apart, way: Way, patience: float = math.inf) -> tuple[bool, bool]:
        """Whether it passed or skipped, and whether that, or its failure, is certain."""
        stage.load.pending[ledger] = timed or 0.0
        try:
            turn = await program.turn(expected, apart)
            stage.load.ends[ledger] = time.monotonic() + stage.load.pending.pop(ledger)
            judged, solitary = await program.start(
                turn, lambda launch: _judge(binary, launch, empty=empty), patience=patience
            )
        finally:
            stage.load.pending.pop(ledger, None)
            stage.load.ends.pop(ledger, None)
        if not judged and stage.stop.is_set():
            raise Stopped
        if judged:
            ledger.add([(case, judged)], way)
            if case:
                memory.cases[case] = judged.seconds
            else:
                memory.seconds = judged.seconds
        return bool(judged and judged.verdict not in FAILING), bool(judged and solitary)

    try:
        _, certain = await attempt(Apart.NO, Way.WHOLE)
        if not ledger.failing():
            return
        entry, budget = ledger.entries[case], Budget(stage.policy.confirm_budget)
        if not certain:
            # CTest runs one test at a time unless it is told otherwise, and projects rely on it.
            entry.doubt = RUN_ENDED
            if patience := budget.patience(entry.attempts[0], program.limit(case)):
                cleared, certain = await attempt(Apart.PROJECT, Way.ALONE, patience)
                entry.finding = PASSES_ALONE if cleared else ""
            entry.doubt = "" if certain else budget.excuse
        while not entry.finding and len(entry.attempts) <= stage.policy.retries:
            await attempt(Apart.NO, Way.WHOLE)
            entry.finding = PASSES_ON_RETRY if entry.attempts[-1].verdict is Verdict.PASSED else ""
    finally:
        ledger.close()


def _judge(binary: Binary, launch: Launch, *, empty: bool) -> Attempt | None:
    """None if the process was abandoned."""
    if why := properties.missing_file(binary):
        return Attempt(verdict=Verdict.FAILED, message=why)
    framework = None if launchers.may_leave_host(launch.prefix) else binary.framework
    trace = framework.run_whole(launch) if framework else Trace(ending=launch())
    if trace.ending.abandoned:
        return None
    if trace.outcome.code and trace.began:
        # A suite's failed set-up is printed as a skip.
        binary = replace(binary, properties=binary.deciding_properties)
    try:
        judged = properties.judge(binary, trace.outcome)
    except BadRegistration as error:
        return Attempt(verdict=Verdict.FAILED, message=str(error))
    return _corrected(judged, binary, trace, empty=empty)


def _corrected(judged: Attempt, binary: Binary, trace: Trace, *, empty: bool) -> Attempt:
    """Less the ways in which CTest's rules take a framework's failure for a pass."""
    failures = {
        f"{case}: {attempt.message}": attempt
        for case, attempt in trace.ended.items()
        if attempt.verdict in FAILING
    }
    said = "\n".join([*failures, *([trace.complaint.message] if trace.complaint else [])])
    if judged.verdict in FAILING:
        return structs.replace(judged, message=f"{judged.message}\n{said}".strip())
    if judged.verdict is not Verdict.PASSED or not trace.outcome.ok:
        return judged
    if trace.began and not trace.finished:
        return structs.replace(judged, verdict=Verdict.CRASHED, message=said or "exit status 0")
    if said and not any(map(binary.properties.get, ("WILL_FAIL", "PASS_REGULAR_EXPRESSION"))):
        message = f"it exits with 0 after a failure\n{said}"
        return structs.replace(judged, verdict=Verdict.FAILED, message=message)
    return structs.replace(judged, verdict=Verdict.SKIPPED, message=_EMPTY) if empty else judged
