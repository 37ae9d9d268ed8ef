"""Runs a binary as it is registered, and judges it as one process."""

import math
import sys
import time
from dataclasses import replace

from msgspec import structs

from harness.model.errors import Stopped
from harness.model.results import FAILING, Attempt, Verdict, Way
from harness.testing import launchers, properties
from harness.testing.binary import Binary
from harness.testing.budget import RUN_ENDED, Budget
from harness.testing.confirm import PASSES_ALONE, PASSES_ON_RETRY
from harness.testing.launch import Launch
from harness.testing.ledger import Case, Entry, Ledger
from harness.testing.memory import Memory
from harness.testing.program import Apart, Program
from harness.testing.trace import Trace

_EMPTY = "it has no case. Check its filter, and that the linker keeps its test objects."
_SILENT = "it exited with 0 before it ran any case"
_NEEDS_EARLIER = "needs earlier tests. Say so with DEPENDS or a fixture"


class Whole:
    def __init__(
        self, program: Program, case: Case, memory: Memory, ledger: Ledger, *, empty: bool
    ) -> None:
        """`empty` means that it was listed, and has no case."""
        self._program = program
        self._stage = program.stage
        self._case = case
        self._memory = memory
        self._ledger = ledger
        self._empty = empty
        self._solitary = False

    def enrol(self) -> None:
        if not (self._program.binary.framework or self._program.related):
            self._stage.replay.enrol(self._program.number, self._replayed, self._expected)

    async def run(self) -> None:
        case, ledger = self._case, self._ledger
        self.enrol()
        try:
            self._add(await self._attempt(Apart.NO), Way.WHOLE)
            if not ledger.failing():
                return
            entry = ledger.entries[case]
            await self._confirm(entry)
            while not entry.finding and len(entry.attempts) <= self._stage.policy.retries:
                self._add(await self._attempt(Apart.NO), Way.WHOLE)
                if entry.attempts[-1].verdict is Verdict.PASSED:
                    entry.finding = PASSES_ON_RETRY
        finally:
            ledger.close()

    async def _confirm(self, entry: Entry) -> None:
        """CTest runs one test at a time unless it is told otherwise, and projects rely on it."""
        policy, replay = self._stage.policy, self._stage.replay
        budget, crowded = Budget(policy.confirm_budget), not self._solitary
        entry.doubt = RUN_ENDED if crowded else ""
        if crowded:
            patience = budget.patience(entry.attempts[0], self._program.limit(self._case))
            alone = await self._attempt(Apart.PROJECT, patience) if patience else None
            entry.finding = PASSES_ALONE if self._add(alone, Way.ALONE) else ""
            entry.doubt = "" if alone else budget.excuse
        if not entry.finding and (crowded or replay.left_files):
            again = await replay.attempt(self._program.number, to_the_end=not policy.fail_fast)
            entry.finding = _NEEDS_EARLIER if self._add(again, Way.WHOLE) else ""

    def _add(self, attempt: Attempt | None, way: Way) -> bool:
        """True if there is an attempt, and it did not fail."""
        if attempt:
            self._ledger.add([(self._case, attempt)], way)
        return bool(attempt and attempt.verdict not in FAILING)

    def _expected(self) -> float:
        return (self._memory.cases.get(self._case) if self._case else self._memory.seconds) or 0.0

    async def _replayed(self, patience: float) -> Attempt | None:
        # After every first attempt and every attempt alone, and with the shared folder.
        program = replace(self._program, related=True, number=sys.maxsize)
        return await self._attempt(Apart.PROJECT, patience, program)

    async def _attempt(
        self, apart: Apart, patience: float = math.inf, program: Program | None = None
    ) -> Attempt | None:
        """None if patience ran out."""
        program, load = program or self._program, self._stage.load
        load.pending[self] = self._expected()
        try:
            cost = program.binary.properties.get("COST", 0.0)
            turn = await program.turn(self._expected() or cost, apart)
            load.pending[self], load.ends[self] = 0.0, time.monotonic() + self._expected()
            judged, self._solitary = await program.start(turn, self._judge, patience=patience)
        finally:
            load.pending.pop(self, None)
            load.ends.pop(self, None)
        if not judged and self._stage.stop.is_set():
            raise Stopped
        if judged and self._case:
            self._memory.cases[self._case] = judged.seconds
        elif judged:
            self._memory.seconds = judged.seconds
        return judged

    def _judge(self, launch: Launch) -> Attempt | None:
        binary = self._program.binary
        judged = _judge(binary, launch, empty=self._empty)
        if not binary.framework and any(launch.scratch.glob("tmp/*")):
            self._stage.replay.left_files = True
        return judged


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
    return _corrected(properties.judge(binary, trace.outcome), binary, trace, empty=empty)


def _corrected(judged: Attempt, binary: Binary, trace: Trace, *, empty: bool) -> Attempt:
    """Less the ways in which CTest's rules take a framework's failure for a pass."""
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
