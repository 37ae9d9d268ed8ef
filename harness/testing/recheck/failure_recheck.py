"""Finds out whether the project caused a cell's failures, or the way that the harness ran them."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager

from harness.model.results import FAILING, CaseRunMode
from harness.testing.binary import CaseName
from harness.testing.context import CellTestContext
from harness.testing.files.snapshot import FileSnapshot
from harness.testing.recheck.circumstances import CellTestRunOrder
from harness.testing.recheck.investigation import RecheckExperiments, may_be_order_dependent
from harness.testing.recheck.trials import (
    CaseUnderRecheck,
    RerunnableTest,
    RerunResult,
    RerunStep,
    run_in_order,
)
from harness.testing.scheduling.leasing import TestIsolation, take_lease
from harness.testing.verdicts.attempts import ends_process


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

    async def rerun_as_registered(self, test: RerunnableTest) -> RerunResult:
        """Run a binary as the project does, from restored files and without cases that crash."""
        log = test.log
        fatal = {c for c in log.origins if c in log and ends_process(log[c].attempts[-1])}
        cases = [case for case in test.cases if case not in fatal]
        return (await self._rerun(test, [cases]))[0]

    async def rerun_if_files_changed(
        self, test: RerunnableTest, cases: Sequence[CaseName]
    ) -> list[RerunResult]:
        """Run each case in its own process, from restored files, if any test has written one."""
        changes = await asyncio.to_thread(self._files.times_of_changes)
        if not (cases and changes):
            return []
        return await self._rerun(test, [[case] for case in cases])

    async def _rerun(
        self, test: RerunnableTest, processes: Sequence[Sequence[CaseName]]
    ) -> list[RerunResult]:
        """Restore the files, and run what the test needs and then these processes of its own."""
        async with self._lock, self._context.gate.closed(at_once=False):
            history, files = await self._history(), self._files
            if not history.can_restore(test):
                await asyncio.to_thread((files := FileSnapshot(files.roots, files.lister)).take)
            steps = [*history.steps_before(test), *(RerunStep(test, each) for each in processes)]
            async with self._set_aside(files):
                trial = await run_in_order(files, steps, TestIsolation.BINARY, math.inf)
        return [seen for _, seen in trial.observed[-len(processes) :]]

    async def _history(self) -> CellTestRunOrder:
        changes = await asyncio.to_thread(self._files.times_of_changes)
        changes += [0.0] if self.may_lack_files else []
        return CellTestRunOrder(self._context, self._tests.values(), changes)

    async def _investigate(self, suspects: Sequence[CaseUnderRecheck]) -> None:
        history = await self._history()
        for suspect in suspects:
            if not (self.may_lack_files or history.differs_from_ctest(suspect)):
                suspect.update(suspect.state.confirm())
        suspects = [
            s for s in suspects if s.state.is_undecided or may_be_order_dependent(s, history)
        ]
        if restorable := [each for each in suspects if history.can_restore(each.test)]:
            await self._run(RecheckExperiments(restorable, history, self._files))
        # Their fixtures are slow, or cannot be set up twice, so these start from the present files.
        if dependent := [each for each in suspects if not history.can_restore(each.test)]:
            now = FileSnapshot(self._files.roots, self._files.lister)
            await asyncio.to_thread(now.take)
            await self._run(RecheckExperiments(dependent, history, now))

    async def _run(self, experiments: RecheckExperiments) -> None:
        async with self._set_aside(experiments.files):
            await experiments.run()

    @asynccontextmanager
    async def _set_aside(self, files: FileSnapshot) -> AsyncIterator[None]:
        """Keep the files that the tests have written out of the way during the block."""
        held, set_aside = ExitStack(), files.set_aside(self._context.build.tree.home)
        try:
            await asyncio.to_thread(held.enter_context, set_aside)
            yield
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
        seen = await test.observe(cases, lease)
        for case, attempt in seen.attempts.items():
            if case in log:
                log.add({case: attempt}, CaseRunMode.WHOLE, seen.execution)
            elif attempt.verdict in FAILING:
                log.overrule(case, attempt, seen.execution)
