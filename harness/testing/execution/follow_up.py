"""Follows up the first attempts at a group's cases: bad exits, known failures and retries."""

from collections.abc import Sequence

from harness.model.results import FAILING, CaseAttempt, CaseRunMode, Verdict
from harness.scheduler.resources import await_all
from harness.testing.binary import CaseName
from harness.testing.execution.case_group import CaseGroup
from harness.testing.execution.exit_bisect import ExitFailureBisector
from harness.testing.process.trace import TestProcessResults, failure_from_exit
from harness.testing.recheck.failure_recheck import FailureRecheck
from harness.testing.recheck.trials import RerunResult
from harness.testing.scheduling.leasing import TestIsolation, TestProcessLease, take_lease
from harness.testing.scheduling.timeline import TestProcessRecord
from harness.testing.verdicts.attempts import AttemptLog, ends_process


class FailedCaseHandler:
    """The steps that take each failure in a group of cases from its first attempt to a verdict."""

    def __init__(self, group: CaseGroup, log: AttemptLog, recheck: FailureRecheck) -> None:
        self.log = log
        self.program = group.program
        self.timings = group.timings
        self.shares_process = not group.by_case
        self._group = group
        self._recheck = recheck
        self._bisector = ExitFailureBisector(group, log)
        self._unexpected_passes: dict[str, tuple[CaseAttempt, TestProcessRecord]] = {}
        """These known failures passed, but not in the way that the project runs them."""
        self._bad_end: TestProcessResults | None = None
        recheck.register(self)

    @property
    def cases(self) -> Sequence[str]:
        return self._group.cases

    def expected(self, cases: Sequence[CaseName]) -> float:
        """Estimate the seconds of one process with these cases."""
        return self._group.expected([case for case in cases if case])

    def note_bad_exit(self, trace: TestProcessResults) -> None:
        """Remember a process that CTest would fail, to report it even if no case fails."""
        is_bad = not (trace.outcome.ok or trace.ending.abandoned)
        if is_bad and trace.way is CaseRunMode.WHOLE and not self._group.is_split:
            self._bad_end = trace

    def enter(self, results: dict[str, CaseAttempt], trace: TestProcessResults) -> None:
        """Record the first attempts at these cases, except those that need another look."""
        if own := self._bisector.enter(results, trace):
            self.log.add({None: own}, trace.way, trace.execution)
        rules, is_projects_way = self.program.rules, self._group.is_projects_way(trace.way)
        if not is_projects_way and (rules.vary or rules.common.known_failure):
            for case in [c for c, attempt in results.items() if attempt.verdict is Verdict.PASSED]:
                if rules.of(case).known_failure and case not in self.log:
                    self._unexpected_passes[case] = results.pop(case), trace.execution
        self.log.add(results, trace.way, trace.execution)

    def has_work(self) -> bool:
        """Return whether any failure is still waiting for a verdict."""
        return bool(self.log.failing() or self._bisector.pending or self._unexpected_passes)

    def give_up(self) -> None:
        """Record the attempts that were held back, without running anything more."""
        self._bisector.give_up()
        self._record_unexpected_passes()

    async def settle(self, *, is_last: bool) -> None:
        """Decide the failures so far. `is_last` means that every case has had an attempt."""
        await self._bisector.settle()
        await self._repeat_on_own_gpu()
        await self._rerun_unexpected_passes()
        if is_last:
            await self._check_total_time()
            if (trace := self._bad_end) and not self.log.origins:
                failure = failure_from_exit(trace.outcome)
                self.log.add({None: failure}, CaseRunMode.WHOLE, trace.execution)
        for _ in range(self.program.context.policy.retries):
            await self._retry()
        await self._recheck.settle(self)

    async def observe(self, cases: Sequence[CaseName], lease: TestProcessLease) -> RerunResult:
        """Run these cases in one process, and record nothing."""
        names = [case for case in cases if case]
        trace = await self._group.run_leased(names, lease)
        # A case that may have been skipped has not failed, unless it had before.
        asked = (case for case in [*names, None] if case in self.log or case not in trace.unsure)
        attempts = ((case, self._bisector.attempt_at(case, trace)) for case in asked)
        return RerunResult({case: each for case, each in attempts if each}, trace.execution)

    async def repeat_from_restored_files(self) -> None:
        """Judge the skips and known failures of single cases that may have left files behind.

        If no test has written a file, they stay for the queue, which is faster.
        """
        group, log = self._group, self.log
        if log.awaiting_own_gpu and (group.is_split or group.by_case):
            cases = [case for case in group.cases if case in log.awaiting_own_gpu]
            way = CaseRunMode.ALONE if group.is_split else CaseRunMode.WHOLE
            reruns = await self._recheck.rerun_if_files_changed(self, cases)
            for case, seen in zip(cases, reruns, strict=False):
                shared: dict[CaseName, CaseAttempt] = {case: log.awaiting_own_gpu.pop(case)}
                log.add({case: seen.attempts.get(case, shared[case])}, way, seen.execution)
                self.program.demand.compare(shared, seen.attempts)

    async def _repeat_on_own_gpu(self) -> None:
        """Judge the skips and known failures of an unsplit binary that shared its GPU.

        They stand if these cases alone end in the same way. Otherwise the whole binary runs again,
        since the cases before them may matter.
        """
        group, log = self._group, self.log
        if group.is_split or group.by_case or not (shared := log.take_awaiting_own_gpu()):
            return
        cases = [case for case in group.cases if case in shared]
        if len(cases) <= group.framework.max_names or len(cases) == len(group.cases):
            trace = await group.run_cases(cases, TestIsolation.BINARY)
            if trace.ran_no_case or all(_ends_alike(shared[c], trace.ended.get(c)) for c in cases):
                log.add(shared, CaseRunMode.WHOLE, trace.execution)
                return
        while cases:
            seen = await self._recheck.rerun_as_registered(self)
            reached = {case: seen.attempts[case] for case in cases if case in seen.attempts}
            failures = {c: a for c, a in seen.attempts.items() if a.verdict in FAILING}
            new = {c: a for c, a in failures.items() if c not in log and (c or not reached)}
            if not (reached or new.keys() - {None}):
                # The binary ends before these cases, so they run by themselves as after any crash.
                lease = await take_lease(self.program, self.expected(cases), TestIsolation.BINARY)
                seen = await self.observe(cases, lease)
                reached = {case: seen.attempts.get(case, shared[case]) for case in cases}
            log.add(new | reached, CaseRunMode.WHOLE, seen.execution)
            self.program.demand.compare(shared, seen.attempts)
            cases = [case for case in cases if case not in reached]

    async def _check_total_time(self) -> None:
        """Hold a binary that was split to its TIMEOUT, which is for all its cases together."""
        group = self._group
        is_over = group.expected(group.cases) > self.program.total_limit(group.cases)
        if is_over and group.is_split and self.shares_process and not self.log.failing():
            trace = await group.run_cases(group.cases, TestIsolation.BINARY)
            if trace.problem and trace.outcome.timed_out:
                self.log.add({None: trace.problem}, CaseRunMode.WHOLE, trace.execution)

    async def _rerun_unexpected_passes(self) -> None:
        """Rerun the known failures that passed as the project runs them, where they may fail."""
        group, budget = self._group, self.program.budget
        batches = [[case] for case in self._unexpected_passes] if group.by_case else [group.cases]
        for cases in batches if self._unexpected_passes else ():
            if group.expected(cases) < budget.left:
                trace = await group.run_cases(cases, TestIsolation.BINARY, budget.left)
                budget.left -= trace.outcome.seconds
                for case, attempt in trace.ended.items():
                    if case in self._unexpected_passes and attempt.verdict in FAILING:
                        self._unexpected_passes[case] = attempt, trace.execution
        self._record_unexpected_passes()

    def _record_unexpected_passes(self) -> None:
        passes, self._unexpected_passes = self._unexpected_passes, {}
        for case, (attempt, execution) in passes.items():
            self.log.add({case: attempt}, CaseRunMode.BATCH, execution)

    async def _retry(self) -> None:
        """Give each failed case one more attempt, in its registered process unless it is split."""
        group, due = self._group, self.log.failing()
        if self.shares_process and (None in due or not group.is_split):
            due = await self._retry_whole(due)
        await await_all(self._retry_in([case], [case], CaseRunMode.ALONE) for case in due if case)

    async def _retry_whole(self, due: list[CaseName]) -> list[CaseName]:
        """Rerun the binary, then again without each case that ends it. Return the cases missed."""
        cases: Sequence[CaseName] = self.cases
        while due and (reached := await self._retry_in(cases, due, CaseRunMode.WHOLE)):
            due = [case for case in due if case not in reached]
            cases = [c for c in cases if c not in reached or not ends_process(reached[c])]
        return due

    async def _retry_in(
        self, cases: Sequence[CaseName], due: Sequence[CaseName], way: CaseRunMode
    ) -> dict[CaseName, CaseAttempt]:
        isolation = self._group.rerun_isolation
        lease = await take_lease(self.program, self.expected(cases), isolation, cases=cases)
        seen = await self.observe(cases, lease)
        reached = {case: seen.attempts[case] for case in due if case in seen.attempts}
        for case, attempt in reached.items():
            self.log.retried(case, attempt, way)
        # A case that had passed after a crash may fail now that the cases before it have run.
        for case, attempt in seen.attempts.items():
            is_new = case not in self.log.origins and (case or not self.log.failing())
            if is_new and attempt.verdict in FAILING and way is CaseRunMode.WHOLE:
                self.log.add({case: attempt}, way, seen.execution)
        return reached


def _ends_alike(first: CaseAttempt, second: CaseAttempt | None) -> bool:
    if not second or first.verdict is not second.verdict:
        return False
    return first.verdict in FAILING or first.message == second.message
