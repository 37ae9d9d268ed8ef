"""Keeps the attempts at a binary's cases, and reports exactly one result for each."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from harness.matrix.rules import CaseRules
from harness.model.results import FAILING, Attempt, CaseResult, Verdict, Way
from harness.record.case_results import abandoned
from harness.testing.allowance import Allowance
from harness.testing.binary import Binary, Case
from harness.testing.timeline import Execution
from harness.testing.verdicts.case_state import CaseState, record_failure

Report = Callable[[Sequence[CaseResult]], None]

ENDS_PROCESS = (Verdict.CRASHED, Verdict.TIMED_OUT)


class AttemptLog:
    """The only holder of the states of a binary's failed cases. A pass is reported at once."""

    def __init__(
        self,
        binary: Binary,
        rules: CaseRules,
        allowance: Allowance,
        report: Report,
        *,
        preview: Report,
        earlier: Mapping[Case, Attempt],
        retries: int,
    ) -> None:
        """`earlier` has the failures that an interrupted run left unconfirmed."""
        self.origins: dict[Case, Execution] = {}
        """The process in which each case first failed. A case stays here once it is reported."""
        self._states: dict[Case, CaseState] = {}
        self._name = binary.name
        self._labels = tuple(binary.listed("LABELS"))
        self._rules = rules
        self._allowance = allowance
        self._report = report
        self._preview = preview
        self._earlier = earlier
        self._retries = retries

    def __contains__(self, case: Case) -> bool:
        return case in self._states

    def __getitem__(self, case: Case) -> CaseState:
        return self._states[case]

    def add(self, attempts: Iterable[tuple[Case, Attempt]], way: Way, origin: Execution) -> None:
        """Take in attempts that are neither retries nor experiments."""
        done, failed = [], []
        for case, attempt in attempts:
            attempt = self._allowance.trim(attempt)
            if case in self._states:
                self._states[case] = self._states[case].after_rerun(replace(attempt, way=way))
            elif attempt.verdict in FAILING:
                self._states[case] = record_failure(replace(attempt, way=way))
                self.origins[case] = origin
                failed.append(self._result(case, self._states[case]))
            elif case in self._earlier and attempt.verdict is Verdict.PASSED:
                self._states[case] = record_failure(self._earlier[case]).after_rerun(
                    replace(attempt, way=way), is_retry=self._retries > 0
                )
            else:
                done.append(self._plain(case, attempt))
        self._preview(failed)
        self._report(done)

    def kept(self, attempt: Attempt, way: Way) -> Attempt:
        """Return a further attempt as it is to be stored."""
        return replace(self._allowance.trim(attempt), way=way)

    def retried(self, case: Case, attempt: Attempt, way: Way) -> None:
        """Take in a retry that the user asked for."""
        self._states[case] = self._states[case].after_rerun(self.kept(attempt, way), is_retry=True)

    def update(self, case: Case, transition: Callable[[CaseState], CaseState]) -> None:
        self._states[case] = transition(self._states[case])

    def overrule(self, case: Case, failure: Attempt, origin: Execution) -> None:
        """Report that a case which had passed fails as the project runs it."""
        if case not in self.origins and not self._rules.of(case).known_failure:
            self.origins[case] = origin
            message = f"{failure.message}\nIt passed at first, but not as the project runs it."
            state = record_failure(self.kept(replace(failure, message=message.strip()), Way.WHOLE))
            self._report([self._result(case, state.confirm())])

    def failing(self) -> list[Case]:
        """Return the cases that another attempt could still help."""
        return [
            case
            for case, state in self._states.items()
            if state.is_failing and not self._rules.of(case).known_failure
        ]

    def deadly(self) -> set[Case]:
        """Return the cases that are known to end their process, and are past investigating."""
        return {
            case
            for case, state in self._states.items()
            if state.attempts[-1].verdict in ENDS_PROCESS
            and (not state.is_undecided or self._rules.of(case).known_failure)
        }

    def close(self) -> None:
        """Report every case that has failed, however far its investigation has got."""
        states, self._states = self._states, {}
        self._report([self._result(case, state) for case, state in states.items()])

    def preview(self, attempts: Mapping[str, Attempt]) -> list[Case]:
        """Show passes as they will be unless their process ends badly. Return those shown."""
        spotless = attempts.keys() - self._states.keys() - self._earlier.keys()
        results = (self._plain(case, attempts[case]) for case in spotless)
        self._preview(passes := [result for result in results if result.verdict is Verdict.PASSED])
        return [result.case for result in passes]

    def retract(self, cases: Iterable[Case]) -> None:
        """Take back a preview."""
        self._preview([abandoned(self._name, case) for case in cases])

    def _plain(self, case: Case, attempt: Attempt) -> CaseResult:
        verdict, message = attempt.verdict, attempt.message
        if known := self._rules.of(case).known_failure:
            if verdict is Verdict.PASSED:
                verdict = Verdict.UNEXPECTED_PASS
                message = f"it passes, but is a known failure ({known}). Remove or narrow the rule."
            elif verdict in FAILING:
                verdict, message = Verdict.EXPECTED_FAILURE, f"known failure: {known}\n{message}"
        return CaseResult(
            binary=self._name,
            case=case,
            verdict=verdict,
            seconds=round(attempt.seconds, 4),
            message=message,
            output=attempt.output,
            labels=self._labels,
        )

    def _result(self, case: Case, state: CaseState) -> CaseResult:
        judged = state.judge(self._rules.of(case).allow_flaky)
        result = self._plain(case, judged.shown)
        result = replace(result, attempts=state.attempts if state.attempts[1:] else ())
        if result.verdict is Verdict.EXPECTED_FAILURE:
            return result
        return replace(
            result,
            verdict=judged.verdict,
            message=judged.message,
            unconfirmed=judged.unconfirmed,
            forbidden=judged.forbidden,
            fails_after=judged.fails_after,
        )
