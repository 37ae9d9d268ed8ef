"""What a group's first attempts leave to do: bad exits, known failures, retries and rechecks."""

import math
from collections.abc import Sequence

from harness.model.errors import Stopped
from harness.model.results import FAILING, Attempt, Verdict, Way
from harness.system.turns import together
from harness.testing.binary import Case
from harness.testing.exit_bisect import ExitFailureBisector
from harness.testing.lease import Lease
from harness.testing.leasing import Apart, take_lease
from harness.testing.recheck.recheck import FailureRecheck
from harness.testing.recheck.steps import Observation
from harness.testing.subject import Subject
from harness.testing.timeline import Execution
from harness.testing.trace import Trace, ended_badly
from harness.testing.verdicts.attempts import ENDS_PROCESS, AttemptLog
from harness.testing.witness import Batch


class FollowUp:
    """Takes the first attempts at a group's cases, and sees each failure through to a verdict."""

    def __init__(self, subject: Subject, log: AttemptLog, recheck: FailureRecheck) -> None:
        self.log = log
        self.program = subject.program
        self.memory = subject.memory
        self.shares_process = not subject.by_case
        self._subject = subject
        self._recheck = recheck
        self._bisector = ExitFailureBisector(subject, log)
        self._surprises: dict[str, tuple[Attempt, Execution]] = {}
        """Known failures that passed, but not as the project runs them."""
        self._bad_end: Trace | None = None
        recheck.enrol(self)

    @property
    def cases(self) -> Sequence[str]:
        return self._subject.cases

    def expected(self, cases: Sequence[Case]) -> float:
        return self._subject.expected([case for case in cases if case])

    def watch(self, trace: Trace, way: Way) -> None:
        """Remember a registered process that CTest would fail, in case no failure comes of it."""
        is_bad = not (trace.outcome.ok or trace.ending.abandoned)
        if is_bad and way is Way.WHOLE and not self._subject.is_split:
            self._bad_end = trace

    def enter(self, results: dict[str, Attempt], trace: Trace, way: Way) -> None:
        """Take the first attempts at these cases."""
        if own := self._bisector.enter(results, trace, way):
            self.log.add([(None, own)], way, trace.execution)
        rules = self.program.rules
        if not self._subject.is_projects_way(way) and (rules.vary or rules.common.known_failure):
            for case in [c for c, attempt in results.items() if attempt.verdict is Verdict.PASSED]:
                if rules.of(case).known_failure and case not in self.log:
                    self._surprises[case] = results.pop(case), trace.execution
        self.log.add(results.items(), way, trace.execution)

    def has_work(self) -> bool:
        return bool(self.log.failing() or self._bisector.pending or self._surprises)

    def give_up(self) -> None:
        self._bisector.give_up()
        self._release_surprises()

    async def settle(self, *, is_last: bool) -> None:
        """Decide the failures so far. `is_last` means that every case has had an attempt."""
        await self._bisector.settle()
        await self._try_surprises()
        if is_last:
            await self._check_total_time()
            if (trace := self._bad_end) and not self.log.origins:
                self.log.add([(None, ended_badly(trace.outcome))], Way.WHOLE, trace.execution)
        for _ in range(self.program.stage.policy.retries):
            await self._retry()
        await self._recheck.settle(self)

    async def observe(self, cases: Sequence[Case], lease: Lease, patience: float) -> Observation:
        subject, names = self._subject, [case for case in cases if case]
        trace = await subject.run(subject.selecting(Batch(names)), lease, patience=patience)
        if trace.ending.abandoned and self.program.stage.stop.is_set():
            raise Stopped
        way = subject.way(names, lease.workers)
        # A case that may have been skipped has not failed, unless it had before.
        asked = (case for case in [*names, None] if case in self.log or case not in trace.unsure)
        attempts = ((case, self._bisector.attempt_at(case, trace, way)) for case in asked)
        return Observation({case: each for case, each in attempts if each}, trace.execution)

    async def _check_total_time(self) -> None:
        """Hold a binary that was split to its TIMEOUT, which is for all its cases together."""
        subject = self._subject
        is_over = subject.expected(subject.cases) > self.program.total_limit(subject.cases)
        if is_over and subject.is_split and self.shares_process and not self.log.failing():
            trace = await subject.try_out(subject.cases, Apart.BINARY)
            if trace.problem and trace.outcome.timed_out:
                self.log.add([(None, trace.problem)], Way.WHOLE, trace.execution)

    async def _try_surprises(self) -> None:
        """Run as the project does the known failures that passed, since they may show only so."""
        subject, budget = self._subject, self.program.budget
        batches = [[case] for case in self._surprises] if subject.by_case else [subject.cases]
        for cases in batches if self._surprises else ():
            if subject.expected(cases) < budget.left:
                trace = await subject.try_out(cases, Apart.BINARY, budget.left)
                budget.left -= trace.outcome.seconds
                for case, attempt in trace.ended.items():
                    if case in self._surprises and attempt.verdict in FAILING:
                        self._surprises[case] = attempt, trace.execution
        self._release_surprises()

    def _release_surprises(self) -> None:
        surprises, self._surprises = self._surprises, {}
        for case, (attempt, execution) in surprises.items():
            self.log.add([(case, attempt)], Way.BATCH, execution)

    async def _retry(self) -> None:
        """Give each failed case one more attempt, in its registered process unless it is split."""
        subject, due = self._subject, self.log.failing()
        if self.shares_process and (None in due or not subject.is_split):
            due = await self._retry_whole(due)
        await together(self._retry_in([case], [case], Way.ALONE) for case in due if case)

    async def _retry_whole(self, due: list[Case]) -> list[Case]:
        """Run the binary again, and then without each case that ends it. Return those missed."""
        cases: Sequence[Case] = self.cases
        while due and (reached := await self._retry_in(cases, due, Way.WHOLE)):
            due = [case for case in due if case not in reached]
            cases = [c for c in cases if c not in reached or reached[c].verdict not in ENDS_PROCESS]
        return due

    async def _retry_in(
        self, cases: Sequence[Case], due: Sequence[Case], way: Way
    ) -> dict[Case, Attempt]:
        apart = Apart.BINARY if self._subject.is_sequential else Apart.NO
        lease = await take_lease(self.program, self.expected(cases), apart, cases=cases)
        seen = await self.observe(cases, lease, math.inf)
        reached = {case: seen.attempts[case] for case in due if case in seen.attempts}
        for case, attempt in reached.items():
            self.log.retried(case, attempt, way)
        # A case that had passed after a crash may fail now that the cases before it have run.
        for case, attempt in seen.attempts.items():
            is_new = case not in self.log.origins and (case or not self.log.failing())
            if is_new and attempt.verdict in FAILING and way is Way.WHOLE:
                self.log.add([(case, attempt)], way, seen.execution)
        return reached
