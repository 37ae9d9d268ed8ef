"""Finds the case behind a process that ended badly after its cases had passed, as by a leak."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from harness.model.results import FAILING, Attempt, Verdict, Way
from harness.system.turns import together
from harness.testing.binary import Case
from harness.testing.leasing import Apart
from harness.testing.subject import Subject
from harness.testing.timeline import Execution
from harness.testing.trace import Trace, ended_badly, sanitizer_report
from harness.testing.verdicts.attempts import AttemptLog


@dataclass(frozen=True)
class _BadExit:
    """A process that ended badly, with its cases that had not failed."""

    results: dict[str, Attempt]
    problem: Attempt
    way: Way
    execution: Execution
    excusable: bool
    """A case that failed in the same process may account for the problem."""


class _OutOfTime(Exception):
    pass


class ExitFailureBisector:
    """Holds back the passes of a process that ended badly, and halves them to find the cause."""

    def __init__(self, subject: Subject, log: AttemptLog) -> None:
        self.pending: list[_BadExit] = []
        self._subject = subject
        self._log = log
        self._budget = subject.program.budget
        self._pinned: set[str] = set()
        self._is_the_binarys = False
        """It ends badly whichever cases run."""

    def enter(self, results: dict[str, Attempt], trace: Trace, way: Way) -> Attempt | None:
        """Take the suspects out of `results`. Return a failure that is plainly no case's."""
        own = None
        if not self._subject.by_case:
            is_late = trace.finished and not trace.ending.exceeded_total
            own = trace.complaint or (None if is_late else trace.problem)
        if not own and (problem := trace.problem or trace.complaint):
            sound = [case for case, attempt in results.items() if attempt.verdict not in FAILING]
            excusable = len(sound) < len(results)
            if self._subject.by_case and len(trace.execution.cases) == 1:
                # The process is a test of its own to CTest, which fails it.
                results |= {case: replace(problem, seconds=results[case].seconds) for case in sound}
            elif sound:
                held = {case: results.pop(case) for case in sound}
                self.pending.append(_BadExit(held, problem, way, trace.execution, excusable))
        return None if None in self._log else own

    async def settle(self) -> None:
        if not self.pending:
            return
        culprits: dict[str, Attempt] = {}
        try:
            # With no case at all, the process shows what it does by itself.
            own = await self._problem([])
            if own and own.message == self.pending[0].problem.message:
                self._is_the_binarys = True
            else:
                for found in await together(self._among([*s.results]) for s in self.pending):
                    culprits |= found
        except _OutOfTime:
            self.give_up()
            return
        everyone = 1 < len(culprits) == len(self._subject.cases) and not self._subject.by_case
        if everyone and not any(sanitizer_report(problem.output) for problem in culprits.values()):
            self._is_the_binarys, culprits = True, {}
        self._conclude(culprits, searched=not self._is_the_binarys)

    def give_up(self) -> None:
        self._conclude({}, searched=False)

    def attempt_at(self, case: Case, trace: Trace, way: Way) -> Attempt | None:
        """Return what a further process shows of a case or of the binary, if anything."""
        if trace.ending.abandoned and (case not in trace.ended or case in trace.unsure):
            return None
        if trace.garbled and way is not Way.ALONE and not trace.finished:
            return None
        problem = trace.problem or trace.complaint
        if case is None:
            clean = Attempt(verdict=Verdict.PASSED, seconds=trace.outcome.seconds)
            return problem or (clean if trace.finished else None)
        if (attempt := trace.ended.get(case)) is None:
            if way is Way.ALONE or not trace.ended:
                return problem or ended_badly(trace.outcome, "without the case", early=False)
            return None
        its_own = case in self._pinned or (way is Way.ALONE and not self._is_the_binarys)
        if its_own and attempt.verdict not in FAILING:
            if problem:
                return replace(problem, seconds=attempt.seconds)
            if case in self._pinned and not trace.finished:
                return None
        return attempt

    async def _problem(self, cases: Sequence[str]) -> Attempt | None:
        if self._budget.left <= 0:
            raise _OutOfTime
        apart = Apart.BINARY if self._subject.is_sequential else Apart.NO
        trace = await self._subject.try_out(cases, apart, self._budget.left)
        self._budget.left -= trace.outcome.seconds
        if trace.ending.abandoned:
            raise _OutOfTime
        return trace.problem or trace.complaint

    async def _among(self, cases: Sequence[str]) -> dict[str, Attempt]:
        """Return the cases that cause the problem by themselves."""
        if not cases[1:]:
            problem = await self._problem(cases)
            return {cases[0]: problem} if problem else {}

        async def search(part: Sequence[str]) -> dict[str, Attempt]:
            return await self._among(part) if not part[1:] or await self._problem(part) else {}

        size = min((len(cases) + 1) // 2, self._subject.framework.most_names)
        parts = (cases[start : start + size] for start in range(0, len(cases), size))
        return {c: a for found in await together(map(search, parts)) for c, a in found.items()}

    def _conclude(self, culprits: dict[str, Attempt], *, searched: bool) -> None:
        log = self._log
        self._pinned.update(culprits)
        while self.pending:
            ended = self.pending.pop()
            guilty = [case for case in ended.results if case in culprits]
            for case in guilty:
                failure = replace(culprits[case], seconds=ended.results.pop(case).seconds)
                log.add([(case, failure)], ended.way, ended.execution)
            if not (guilty or (searched and ended.excusable) or None in log):
                log.add([(None, ended.problem)], ended.way, ended.execution)
            # Last, so that a run that is killed here does not have the passes alone.
            log.add(ended.results.items(), ended.way, ended.execution)
