"""Finds out whether a failure is the project's, or comes of how the harness ran it."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness.model.results import FAILING, Attempt, Verdict, Way
from harness.system.turns import together
from harness.testing.blame import Blame
from harness.testing.budget import RUN_ENDED, Budget
from harness.testing.ledger import Case, Ledger
from harness.testing.memory import Lesson
from harness.testing.program import Apart
from harness.testing.subject import Subject
from harness.testing.trace import Trace

PASSES_ALONE = "passes alone"
PASSES_ON_RETRY = "passes on a retry"
_NEEDS_EARLIER = "needs earlier cases"
_FAILS_WHOLE = "it passes in a batch, but not as the project runs it"
_ENDS_WELL = "it ends well only after all of its cases"
_PASSES_WHOLE = "passes as the project runs it"
# Up to this long, a confirmation may keep every other test waiting.
_BRIEF_SECONDS = 10.0
# One flaky case is no reason to stop splitting a binary that takes longer.
_CHEAP_SECONDS = 60.0
_LESSON_RUNS = 20
_ALONE_BEFORE_WHOLE = 20
_ENDS_PROCESS = (Verdict.CRASHED, Verdict.TIMED_OUT)


class Confirmation:
    def __init__(self, subject: Subject, ledger: Ledger) -> None:
        self._subject = subject
        self._ledger = ledger
        self._policy = subject.program.stage.policy
        self._budget = Budget(self._policy.confirm_budget)
        self._blame = Blame(subject, ledger, self._budget)
        self._seen_whole = False
        self._passed_alone = 0
        self._surprises: dict[str, Attempt] = {}

    def enter(self, results: dict[str, Attempt], trace: Trace, way: Way) -> None:
        """Takes the first attempts at these cases."""
        certain = trace.solitary and self._subject.is_projects_way(way)
        self._seen_whole |= certain and way is Way.WHOLE
        doubt = "" if certain else RUN_ENDED
        if own := self._blame.enter(results, trace, way):
            self._ledger.accuse(None, own, way, doubt=doubt)
        rules = self._subject.program.rules
        if not certain and (rules.vary or rules.common.known_failure):
            for case in [c for c, attempt in results.items() if attempt.verdict is Verdict.PASSED]:
                if rules.of(case).known_failure and case not in self._ledger.entries:
                    self._surprises[case] = results.pop(case)
        self._ledger.add(results.items(), way)
        for case, attempt in results.items():
            if attempt.verdict in FAILING:
                # A case that passes may still leave a fault on the device for the next to meet.
                exposed = self._subject.program.gpus and case != next(iter(trace.ended), case)
                self._ledger.entries[case].doubt = RUN_ENDED if exposed else doubt

    def has_work(self) -> bool:
        return bool(self._ledger.failing() or self._blame.suspects or self._surprises)

    def give_up(self) -> None:
        self._blame.give_up()
        self._release_surprises()

    async def settle(self) -> None:
        await self._blame.settle()
        await self._try_alone()
        if not self._subject.by_case:
            await self._try_whole()
        await self._try_surprises()
        for case in self._doubtful():
            self._ledger.entries[case].doubt = self._budget.excuse
        for retry in range(1, self._policy.retries + 1):
            await self._retry(retry)

    def _doubtful(self) -> list[Case]:
        return [case for case in self._ledger.failing() if self._ledger.entries[case].doubt]

    def _is_brief(self) -> bool:
        return self._subject.expected(self._subject.cases) < _BRIEF_SECONDS

    async def _try_alone(self) -> None:
        """Each case in a process of its own, with no other test beside it."""
        subject, entries = self._subject, self._ledger.entries
        cases = [case for case in self._doubtful() if case is not None]
        if subject.program.is_mpi or (len(subject.cases) == 1 and not subject.by_case):
            return
        if self._is_brief() and not subject.program.gpus:
            # Only its neighbours can be to blame for these, and the whole is as cheap to try.
            cases = [case for case in cases if entries[case].attempts[-1].way is not Way.WHOLE]
        reserve = 0.0 if subject.by_case else self._budget.left - self._budget.share
        in_vain = 0
        for case in cases:
            patience = self._budget.patience(
                entries[case].attempts[-1], subject.program.limit(case)
            )
            patience = min(patience, self._budget.left - reserve)
            if patience <= 0:
                continue
            trace = self._budget.charge(await subject.try_out([case], Apart.PROJECT, patience))
            if self._record([case], trace, Way.ALONE, PASSES_ALONE):
                self._learn_from_alone(case)
                in_vain = 0
            elif not trace.ending.abandoned and (subject.by_case or self._seen_whole):
                entries[case].doubt = ""
            elif (in_vain := in_vain + 1) == _ALONE_BEFORE_WHOLE and not subject.by_case:
                return

    def _learn_from_alone(self, case: str) -> None:
        subject, memory = self._subject, self._subject.memory
        if self._ledger.entries[case].attempts[0].way is Way.WHOLE:
            return
        self._passed_alone += 1
        if subject.by_case:
            memory.loners = list({*memory.loners, case})
        elif self._passed_alone > 1 or subject.expected(subject.cases) < _CHEAP_SECONDS:
            memory.lesson = memory.lesson or Lesson(case, f"{case} {PASSES_ALONE}", _LESSON_RUNS)

    async def _try_whole(self) -> None:
        """As the project runs it. If a case ends that process, once more without such cases."""
        subject, entries = self._subject, self._ledger.entries
        if not self._seen_whole and not await self._try_together(subject.cases):
            return
        deadly = {
            c for c in self._ledger.failing() if entries[c].attempts[-1].verdict in _ENDS_PROCESS
        }
        rest = [case for case in subject.cases if case not in deadly]
        if deadly and set(self._doubtful()) - deadly and not await self._try_together(rest):
            return
        # What the project's own way never reaches has been confirmed as far as it can be.
        for case in self._doubtful():
            entries[case].doubt = ""

    async def _try_together(self, cases: Sequence[str]) -> bool:
        """False if the budget did not suffice."""
        subject, entries = self._subject, self._ledger.entries
        if not (doubtful := self._doubtful()):
            return True
        hung = {
            case for case in doubtful if entries[case].attempts[-1].verdict is Verdict.TIMED_OUT
        }
        if subject.expected([case for case in cases if case not in hung]) >= self._budget.left:
            return False
        apart = Apart.PROJECT if self._is_brief() else Apart.BINARY
        trace = self._budget.charge(await subject.try_out(cases, apart, self._budget.left))
        for case in doubtful:
            before = entries[case].attempts[-1]
            needy = before.way is Way.ALONE and case not in cases[:1] and len(cases) > 1
            split = entries[case].attempts[0].way is not Way.WHOLE
            finding = _NEEDS_EARLIER if needy else _PASSES_WHOLE if split else PASSES_ALONE
            if self._record([case], trace, Way.WHOLE, finding) and split:
                subject.memory.lesson = Lesson(case, f"{case} {finding}" if case else _ENDS_WELL)
            if entries[case].attempts[-1] is not before:
                entries[case].doubt = ""
        # A suite that spreads itself is the project's way too, and its cases have passed there.
        if any(entries[case].finding for case in doubtful) and not subject.framework.spreads_itself:
            self._enter_new_failures(cases, trace)
        return not trace.ending.abandoned

    def _enter_new_failures(self, cases: Sequence[str], trace: Trace) -> None:
        """The process that clears one case cannot be ignored where it fails another."""
        sure = set() if trace.garbled else set(cases) - trace.unsure - self._ledger.entries.keys()
        for case, attempt in trace.ended.items():
            if attempt.verdict in FAILING and case in sure:
                message = f"{attempt.message}\n{_FAILS_WHOLE}"
                self._ledger.accuse(case, replace(attempt, message=message), Way.WHOLE, doubt="")

    async def _try_surprises(self) -> None:
        """A known failure may show only as the project runs it."""
        subject = self._subject
        batches = [[case] for case in self._surprises] if subject.by_case else [subject.cases]
        for cases in batches if self._surprises else ():
            if subject.expected(cases) < self._budget.left:
                trace = await subject.try_out(cases, Apart.BINARY, self._budget.left)
                for case, attempt in self._budget.charge(trace).ended.items():
                    if case in self._surprises and attempt.verdict in FAILING:
                        self._surprises[case] = attempt
        self._release_surprises()

    def _release_surprises(self) -> None:
        surprises, self._surprises = self._surprises, {}
        self._ledger.add(surprises.items(), Way.BATCH)

    async def _retry(self, number: int) -> None:
        """A confirmation has been a retry too."""
        subject, entries = self._subject, self._ledger.entries

        def due() -> list[Case]:
            return [
                case for case in self._ledger.failing() if len(entries[case].attempts) <= number
            ]

        async def alone(case: str) -> None:
            trace = await subject.try_out([case], Apart.BINARY if subject.is_unsplit else Apart.NO)
            self._record([case], trace, Way.ALONE, PASSES_ON_RETRY)

        if not subject.by_case and (cases := due()) and (subject.is_unsplit or None in cases):
            trace = await subject.try_out(subject.cases, Apart.NO)
            self._record(cases, trace, Way.WHOLE, PASSES_ON_RETRY)
        await together(alone(case) for case in due() if case is not None)

    def _record(self, cases: Sequence[Case], trace: Trace, way: Way, finding: str) -> bool:
        """Adds what the trace shows of these cases. True if that cleared one."""
        cleared = False
        for case in cases:
            if attempt := self._blame.attempt_at(case, trace, way):
                self._ledger.add([(case, attempt)], way)
                skips = attempt.verdict is Verdict.SKIPPED and self._subject.is_projects_way(way)
                skips &= trace.outcome.ok  # Or it may have been skipped for another's failure.
                if attempt.verdict is Verdict.PASSED or skips:
                    said = "is skipped as the project runs it" if skips else finding
                    self._ledger.entries[case].finding = said
                    cleared = True
        return cleared
