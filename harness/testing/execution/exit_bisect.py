"""Finds the case that made a process fail after its cases had passed, for example by a leak."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from harness.model.results import FAILING, CaseAttempt, CaseRunMode, Verdict
from harness.scheduler.resources import await_all
from harness.testing.binary import CaseName
from harness.testing.execution.case_group import CaseGroup
from harness.testing.process.sanitizers import summary_in
from harness.testing.process.trace import TestProcessResults, failure_from_exit
from harness.testing.scheduling.timeline import TestProcessRecord
from harness.testing.verdicts.attempts import AttemptLog

_CASE_NOT_RUN = "without running the case"


@dataclass(frozen=True)
class _NonZeroExit:
    """A process that exited with an error, and those of its cases that had not failed."""

    results: dict[str, CaseAttempt]
    problem: CaseAttempt
    way: CaseRunMode
    execution: TestProcessRecord
    excusable: bool
    """If true, a case that failed in the same process may account for the error."""


class _BisectionOutOfTime(Exception):
    """The rerun budget ran out during the bisection."""


class ExitFailureBisector:
    """The search for the cases that make a process exit with an error.

    It holds back the passes of such a process, and reruns halves of them to find the cause.
    """

    def __init__(self, group: CaseGroup, log: AttemptLog) -> None:
        self.pending: list[_NonZeroExit] = []
        self._group = group
        self._log = log
        self._budget = group.program.budget
        self._culprits: set[str] = set()
        """These cases were found to make a process exit with an error."""
        self._always_fails = False
        """If true, the binary exits with an error whichever cases run."""

    def enter(
        self, results: dict[str, CaseAttempt], trace: TestProcessResults
    ) -> CaseAttempt | None:
        """Take the cases to bisect out of `results`. Return a failure that is clearly no case's."""
        own = None
        # The cases of a device sanitizer's report have been searched already.
        if not self._group.by_case or (trace.has_device_report and trace.execution.cases[1:]):
            is_late = trace.finished and not trace.ending.exceeded_total
            own = trace.global_failure or (None if is_late else trace.problem)
        if not own and (problem := trace.failure_outside_cases):
            unfailed = [case for case, attempt in results.items() if attempt.verdict not in FAILING]
            excusable = len(unfailed) < len(results)
            if self._group.by_case and len(trace.execution.cases) == 1:
                # The process is a test of its own to CTest, which fails it.
                results |= {c: replace(problem, seconds=results[c].seconds) for c in unfailed}
            elif unfailed:
                held = {case: results.pop(case) for case in unfailed}
                self.pending.append(
                    _NonZeroExit(held, problem, trace.way, trace.execution, excusable)
                )
        return None if None in self._log else own

    async def settle(self) -> None:
        """Bisect the pending exits, and record the results that were held back."""
        if not self.pending:
            return
        culprits: dict[str, CaseAttempt] = {}
        try:
            # With no case at all, the process shows what it does by itself.
            own = await self._problem([])
            if own and own.message == self.pending[0].problem.message:
                self._always_fails = True
            else:
                for found in await await_all(self._among([*s.results]) for s in self.pending):
                    culprits |= found
        except _BisectionOutOfTime:
            self.give_up()
            return
        everyone = 1 < len(culprits) == len(self._group.cases) and not self._group.by_case
        if everyone and not any(summary_in(problem.output) for problem in culprits.values()):
            self._always_fails, culprits = True, {}
        self._conclude(culprits, searched=not self._always_fails)

    def give_up(self) -> None:
        """Record the results that were held back, without bisecting."""
        self._conclude({}, searched=False)

    def attempt_at(self, case: CaseName, trace: TestProcessResults) -> CaseAttempt | None:
        """Return what a further process shows about a case, or with None about the binary."""
        if trace.ending.abandoned and (case not in trace.ended or case in trace.unsure):
            return None
        is_alone = trace.way is CaseRunMode.ALONE
        if trace.garbled and not is_alone and not trace.finished:
            return None
        problem = trace.failure_outside_cases
        if case is None:
            clean = CaseAttempt(verdict=Verdict.PASSED, seconds=trace.outcome.seconds)
            return problem or (clean if trace.finished else None)
        if (attempt := trace.ended.get(case)) is None:
            if trace.ended and not is_alone:
                return None
            return problem or failure_from_exit(trace.outcome, _CASE_NOT_RUN, early=False)
        its_own = case in self._culprits or (is_alone and not self._always_fails)
        if its_own and attempt.verdict not in FAILING:
            if problem:
                return replace(problem, seconds=attempt.seconds)
            if case in self._culprits and not trace.finished:
                return None
        return attempt

    async def _problem(self, cases: Sequence[str]) -> CaseAttempt | None:
        if self._budget.left <= 0:
            raise _BisectionOutOfTime
        trace = await self._group.run_cases(cases, self._group.rerun_isolation, self._budget.left)
        self._budget.left -= trace.outcome.seconds
        if trace.ending.abandoned:
            raise _BisectionOutOfTime
        return trace.failure_outside_cases

    async def _among(self, cases: Sequence[str]) -> dict[str, CaseAttempt]:
        """Return the cases that cause the problem by themselves."""
        if not cases[1:]:
            problem = await self._problem(cases)
            return {cases[0]: problem} if problem else {}

        async def search(part: Sequence[str]) -> dict[str, CaseAttempt]:
            return await self._among(part) if not part[1:] or await self._problem(part) else {}

        size = min((len(cases) + 1) // 2, self._group.framework.max_names)
        parts = (cases[start : start + size] for start in range(0, len(cases), size))
        return {c: a for found in await await_all(map(search, parts)) for c, a in found.items()}

    def _conclude(self, culprits: dict[str, CaseAttempt], *, searched: bool) -> None:
        log = self._log
        self._culprits.update(culprits)
        while self.pending:
            ended = self.pending.pop()
            at_fault = [case for case in ended.results if case in culprits]
            for case in at_fault:
                failure = replace(culprits[case], seconds=ended.results.pop(case).seconds)
                log.add({case: failure}, ended.way, ended.execution)
            if not (at_fault or (searched and ended.excusable) or None in log):
                log.add({None: ended.problem}, ended.way, ended.execution)
            # Last, so that a run that is killed here does not have the passes alone.
            log.add(ended.results, ended.way, ended.execution)
