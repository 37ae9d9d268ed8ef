"""Finds out whether the project caused a cell's failures, or the way that the harness ran them."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import ExitStack

from harness.model.results import FAILING, CaseRunMode
from harness.testing.context import CellTestContext
from harness.testing.files.snapshot import FileSnapshot
from harness.testing.recheck.circumstances import CellExecutionHistory
from harness.testing.recheck.investigation import RecheckExperiments, may_be_order_dependent
from harness.testing.recheck.steps import CaseUnderRecheck, RerunnableTest
from harness.testing.recheck.trials import RecheckTrialRunner
from harness.testing.scheduling.leasing import TestIsolation, take_lease
from harness.testing.verdicts.case_state import FailedCaseState
from harness.testing.verdicts.rerun_budget import RerunBudget


class FailureRecheck:
    """The collector of a cell's failures, which investigates them once the other tests are idle."""

    def __init__(self, context: CellTestContext) -> None:
        self.may_lack_files = False
        """If true, the run was resumed, so the files that its earlier tests wrote are gone."""
        self._context, self._files = context, context.files
        self._tests: dict[object, RerunnableTest] = {}
        self._pending: list[RerunnableTest] = []
        self._lock = asyncio.Lock()

    def register(self, test: RerunnableTest) -> None:
        """Make a test known, so that it can run again for the sake of another."""
        program = test.program
        self._tests[program.binary.name, program.number, *test.cases[:1]] = test

    async def settle(self, test: RerunnableTest) -> None:
        """Decide every failure of this test that is still open."""
        if not _suspects([test]):
            return
        self._pending.append(test)
        async with self._lock:
            if test in self._pending:
                async with self._context.gate.closed(at_once=self._context.policy.fail_fast):
                    tests, self._pending = self._pending, []
                    await self._investigate(_suspects(tests))
        await _rerun_prerequisite(test)

    async def _investigate(self, suspects: Sequence[CaseUnderRecheck]) -> None:
        context = self._context
        changes = await asyncio.to_thread(self._files.times_of_changes)
        circumstances = CellExecutionHistory(
            context.cell,
            self._tests.values(),
            context.timeline,
            [*changes, 0.0] if self.may_lack_files else changes,
            RerunBudget(context.policy.confirm_budget).share,
            reruns_fixtures=not context.fixtures.is_external,
        )
        for suspect in suspects:
            if not (self.may_lack_files or circumstances.differs_from_ctest(suspect)):
                suspect.test.log.update(suspect.case, FailedCaseState.confirm)
        suspects = [
            s for s in suspects if s.state.is_undecided or may_be_order_dependent(s, circumstances)
        ]
        if restorable := [each for each in suspects if circumstances.can_restore(each.test)]:
            await self._from(self._files, restorable, circumstances)
        # Their fixtures are slow, or cannot be set up twice, so these start from the present files.
        if dependent := [each for each in suspects if not circumstances.can_restore(each.test)]:
            await asyncio.to_thread((now := FileSnapshot(self._files.roots)).take)
            await self._from(now, dependent, circumstances)

    async def _from(
        self,
        files: FileSnapshot,
        suspects: Sequence[CaseUnderRecheck],
        circumstances: CellExecutionHistory,
    ) -> None:
        held = ExitStack()
        try:
            await asyncio.to_thread(held.enter_context, files.set_aside(self._context.home))
            await RecheckExperiments(suspects, circumstances, RecheckTrialRunner(files)).run()
        finally:
            await asyncio.to_thread(held.close)


def _suspects(tests: Sequence[RerunnableTest]) -> list[CaseUnderRecheck]:
    failing = (CaseUnderRecheck(test, case) for test in tests for case in test.log.failing())
    return [suspect for suspect in failing if suspect.state.is_undecided]


async def _rerun_prerequisite(test: RerunnableTest) -> None:
    """Rerun a prerequisite that has been cleared, since an experiment leaves nothing behind."""
    log = test.log
    if not test.program.awaited or log.failing():
        return
    for cases in [test.cases] if test.shares_process else [[case] for case in log.origins]:
        lease = await take_lease(test.program, test.expected(cases), TestIsolation.PROJECT)
        seen = await test.observe(cases, lease, math.inf)
        for case, attempt in seen.attempts.items():
            if case in log:
                log.add([(case, attempt)], CaseRunMode.WHOLE, seen.execution)
            elif attempt.verdict in FAILING:
                log.overrule(case, attempt, seen.execution)
