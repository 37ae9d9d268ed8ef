"""Finds the case behind a process that ended badly after its cases had passed, as by a leak."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from harness.model.results import FAILING, Attempt, Verdict, Way
from harness.system.turns import together
from harness.testing.budget import RUN_ENDED, Budget
from harness.testing.ledger import Case, Ledger
from harness.testing.program import Apart
from harness.testing.subject import Subject
from harness.testing.trace import Trace, ended_badly, sanitizer_report


@dataclass(frozen=True)
class _Suspects:
    results: dict[str, Attempt]
    problem: Attempt
    way: Way
    excusable: bool
    """A case that failed in the same process may account for the problem."""


class _OutOfTime(Exception):
    pass


class Blame:
    def __init__(self, subject: Subject, ledger: Ledger, budget: Budget) -> None:
        self.suspects: list[_Suspects] = []
        self._subject = subject
        self._ledger = ledger
        self._budget = budget
        self._pinned: set[str] = set()
        self._is_the_binarys = False
        """It ends badly whichever cases run."""

    def enter(self, results: dict[str, Attempt], trace: Trace, way: Way) -> Attempt | None:
        """Takes the suspects out of `results`. Returns a failure that is plainly no case's."""
        own = None
        if not self._subject.by_case:
            own = trace.complaint or (None if trace.finished else trace.problem)
        if not own and (problem := trace.problem or trace.complaint):
            sound = [case for case, attempt in results.items() if attempt.verdict not in FAILING]
            excusable = len(sound) < len(results)
            if sound:
                held = {case: results.pop(case) for case in sound}
                self.suspects.append(_Suspects(held, problem, way, excusable))
        return None if None in self._ledger.failing() else own

    async def settle(self) -> None:
        if not self.suspects:
            return
        culprits: dict[str, Attempt] = {}
        doubt = RUN_ENDED
        try:
            # With no case at all, the process shows what it does by itself.
            own = await self._problem([])
            if own and own.message == self.suspects[0].problem.message:
                # A main() may still be content once all of its cases have run.
                self._is_the_binarys, doubt = True, "" if self._subject.by_case else doubt
            else:
                for found in await together(self._among([*s.results]) for s in self.suspects):
                    culprits |= found
        except _OutOfTime:
            self._conclude({}, self._budget.excuse, searched=False)
            return
        everyone = 1 < len(culprits) == len(self._subject.cases) and not self._subject.by_case
        if everyone and not any(sanitizer_report(problem.output) for problem in culprits.values()):
            self._is_the_binarys, culprits = True, {}
        self._conclude(culprits, doubt, searched=not self._is_the_binarys)

    def give_up(self) -> None:
        self._conclude({}, RUN_ENDED, searched=False)

    def attempt_at(self, case: Case, trace: Trace, way: Way) -> Attempt | None:
        """What a further process shows of a case, or of the binary. None if nothing."""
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
        apart = Apart.BINARY if self._subject.is_unsplit else Apart.NO
        trace = self._budget.charge(await self._subject.try_out(cases, apart, self._budget.left))
        if trace.ending.abandoned:
            raise _OutOfTime
        return trace.problem or trace.complaint

    async def _among(self, cases: Sequence[str]) -> dict[str, Attempt]:
        """The cases that cause the problem by themselves."""
        if not cases[1:]:
            problem = await self._problem(cases)
            return {cases[0]: problem} if problem else {}

        async def search(part: Sequence[str]) -> dict[str, Attempt]:
            return await self._among(part) if not part[1:] or await self._problem(part) else {}

        size = min((len(cases) + 1) // 2, self._subject.framework.most_names)
        parts = (cases[start : start + size] for start in range(0, len(cases), size))
        return {c: a for found in await together(map(search, parts)) for c, a in found.items()}

    def _conclude(self, culprits: dict[str, Attempt], doubt: str, *, searched: bool) -> None:
        ledger = self._ledger
        self._pinned.update(culprits)
        while self.suspects:
            suspects = self.suspects.pop()
            guilty = [case for case in suspects.results if case in culprits]
            for case in guilty:
                seconds = suspects.results.pop(case).seconds
                failure = replace(culprits[case], seconds=seconds)
                ledger.accuse(case, failure, Way.ALONE, doubt=RUN_ENDED)
            if not (guilty or (searched and suspects.excusable) or None in ledger.failing()):
                ledger.accuse(None, suspects.problem, suspects.way, doubt=doubt)
                if searched and self._subject.by_case:
                    ledger.excuse(None, "it ends badly only when its cases share a process")
            # Last, so that a run that is killed here does not have the passes alone.
            ledger.add(suspects.results.items(), suspects.way)
