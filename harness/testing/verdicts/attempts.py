"""Keeps the attempts at a binary's cases, and reports exactly one result for each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from harness.matrix import CaseRules
from harness.model.device_faults import device_faults_in
from harness.model.results import (
    FAILING,
    CaseAttempt,
    CaseResult,
    CaseRunMode,
    NotRunCause,
    Verdict,
)
from harness.results import interrupted_result
from harness.testing.binary import Binary, CaseName
from harness.testing.process.monitor import OutputBudget
from harness.testing.scheduling.timeline import TestProcessRecord
from harness.testing.verdicts.case_state import FailedCaseState, record_failure

_Case = TypeVar("_Case", bound=CaseName)
ResultCallback = Callable[[Sequence[CaseResult]], None]

_RELEVANT = (Verdict.FLAKY, Verdict.EXPECTED_FAILURE, Verdict.PASSED)


def ends_process(attempt: CaseAttempt) -> bool:
    """Return whether no later case can run in the process of this attempt."""
    is_death = attempt.verdict in (Verdict.CRASHED, Verdict.TIMED_OUT)
    return is_death or bool(device_faults_in(attempt.message))


@dataclass(eq=False)
class AttemptLog:
    """The record of every attempt at a binary's failed cases. A pass is reported at once."""

    binary: Binary
    rules: CaseRules
    output_budget: OutputBudget
    on_final: ResultCallback
    on_preview: ResultCallback
    earlier: Mapping[CaseName, CaseAttempt]
    """An interrupted run left these failures unconfirmed."""
    retries: int

    def __post_init__(self) -> None:
        self.origins: dict[CaseName, TestProcessRecord] = {}
        """Each case first failed in this process. A case stays here after it is reported."""
        self.awaiting_own_gpu: dict[CaseName, CaseAttempt] = {}
        """These attempts on a shared GPU do not count, and no recheck would look into them."""
        self._states: dict[CaseName, FailedCaseState] = {}
        self._name, self._labels = self.binary.name, tuple(self.binary.listed("LABELS"))

    def __contains__(self, case: CaseName) -> bool:
        return case in self._states

    def __getitem__(self, case: CaseName) -> FailedCaseState:
        return self._states[case]

    def __setitem__(self, case: CaseName, state: FailedCaseState) -> None:
        self._states[case] = state

    def add(
        self, attempts: Mapping[_Case, CaseAttempt], way: CaseRunMode, origin: TestProcessRecord
    ) -> None:
        """Record attempts that are neither retries nor experiments."""
        done, failed = [], []
        for case, attempt in attempts.items():
            attempt = self.output_budget.trim(attempt)
            if case in self._states:
                self._states[case] = self._states[case].after_rerun(replace(attempt, way=way))
            elif origin.has_shared_gpu and self._would_go_unchecked(case, attempt, origin):
                self.awaiting_own_gpu[case] = attempt
            elif attempt.verdict in FAILING:
                state = record_failure(replace(attempt, way=way))
                # No other test can cause a device fault.
                self._states[case] = state.confirm() if device_faults_in(attempt.message) else state
                self.origins[case] = origin
                failed.append(self._result(case, self._states[case]))
            elif case in self.earlier and attempt.verdict is Verdict.PASSED:
                state, attempt = record_failure(self.earlier[case]), replace(attempt, way=way)
                self._states[case] = state.after_rerun(attempt, is_retry=self.retries > 0)
            else:
                done.append(self._plain(case, attempt))
        self.on_preview(failed)
        self.on_final(done)

    def _would_go_unchecked(
        self, case: CaseName, attempt: CaseAttempt, origin: TestProcessRecord
    ) -> bool:
        """Return whether the attempt is a skip or a known failure, which might hide a result."""
        if attempt.verdict not in FAILING:
            return attempt.verdict in (Verdict.SKIPPED, Verdict.NOT_RUN)
        is_outside_cases = case is None and None not in origin.cases
        return bool(self.rules.of(case).known_failure) and not is_outside_cases

    def take_awaiting_own_gpu(self) -> dict[CaseName, CaseAttempt]:
        """Return the attempts that have to be repeated on a GPU of their own, and forget them."""
        attempts, self.awaiting_own_gpu = self.awaiting_own_gpu, {}
        return attempts

    def kept(self, attempt: CaseAttempt, way: CaseRunMode) -> CaseAttempt:
        """Return a further attempt as it is to be stored."""
        return replace(self.output_budget.trim(attempt), way=way)

    def retried(self, case: CaseName, attempt: CaseAttempt, way: CaseRunMode) -> None:
        """Record a retry that the user asked for."""
        self._states[case] = self._states[case].after_rerun(self.kept(attempt, way), is_retry=True)

    def overrule(self, case: CaseName, failure: CaseAttempt, origin: TestProcessRecord) -> None:
        """Report that a case which had passed fails as the project runs it."""
        if case not in self.origins and not self.rules.of(case).known_failure:
            self.origins[case] = origin
            message = f"{failure.message}\nThe case passed at first, but fails as CTest runs it."
            failure = self.kept(replace(failure, message=message.strip()), CaseRunMode.WHOLE)
            self.on_final([self._result(case, record_failure(failure).confirm())])

    def failing(self) -> list[CaseName]:
        """Return the cases that another attempt could still help."""
        failing = (case for case, state in self._states.items() if state.is_failing)
        return [case for case in failing if not self.rules.of(case).known_failure]

    def fatal_cases(self) -> set[CaseName]:
        """Return the cases that are known to kill their process, and need no more experiments."""
        return {
            case
            for case, state in self._states.items()
            if ends_process(state.attempts[-1])
            and (not state.is_undecided or self.rules.of(case).known_failure)
        }

    def close(self) -> None:
        """Report every case that has failed, however far its investigation has got."""
        states, self._states = self._states, {}
        self.on_final([self._result(case, state) for case, state in states.items()])

    def preview(self, attempts: Mapping[str, CaseAttempt]) -> list[CaseName]:
        """Show passes provisionally, as their process may still fail. Return the cases shown."""
        never_failed = attempts.keys() - self._states.keys() - self.earlier.keys()
        results = (self._plain(case, attempts[case]) for case in never_failed)
        passes = [result for result in results if result.verdict is Verdict.PASSED]
        self.on_preview(passes)
        return [result.case for result in passes]

    def retract(self, cases: Iterable[CaseName]) -> None:
        """Take back a preview."""
        self.on_preview([interrupted_result(self._name, case) for case in cases])

    def _plain(self, case: CaseName, attempt: CaseAttempt) -> CaseResult:
        verdict, message = attempt.verdict, attempt.message
        if known := self.rules.of(case).known_failure:
            if verdict is Verdict.PASSED:
                verdict = Verdict.UNEXPECTED_PASS
                advice = "Remove or narrow the rule."
                message = f"the case passes, but is a known failure ({known}). {advice}"
            elif verdict in FAILING:
                verdict, message = Verdict.EXPECTED_FAILURE, f"known failure: {known}\n{message}"
        return CaseResult(
            binary=self._name,
            case=case,
            verdict=verdict,
            seconds=round(attempt.seconds, 4),
            message=message,
            cause=NotRunCause.NO_DEVICE if verdict is Verdict.NOT_RUN else None,
            output=attempt.output,
            labels=self._labels,
        )

    def _result(self, case: CaseName, state: FailedCaseState) -> CaseResult:
        judged = state.judge(self.rules.of(case).allow_flaky)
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


class RepeatResults:
    """The results of each case in all rounds of --repeat so far."""

    def __init__(self) -> None:
        self._results: dict[CaseName, list[CaseResult]] = {}

    def add(self, results: Sequence[CaseResult]) -> None:
        for result in results:
            self._results.setdefault(result.case, []).append(result)

    def has_red(self) -> bool:
        """Return whether the latest result of any case is a failure."""
        return any(results[-1].is_red for results in self._results.values())

    def merged(self) -> list[CaseResult]:
        """Return one result for each case."""
        return [_merge_rounds(results) for results in self._results.values()]


def _merge_rounds(results: Sequence[CaseResult]) -> CaseResult:
    """Return the result of the worst round. A known failure needs to show only once."""
    failed = [r for r in results if r.is_red and r.verdict is not Verdict.UNEXPECTED_PASS]
    relevant = [result for verdict in _RELEVANT for result in results if result.verdict is verdict]
    worst = [*failed, *relevant, *results][0]
    attempts = tuple(each for r in results for each in r.attempts or [only_attempt(r)])
    message = worst.message
    if worst.verdict in FAILING and failed:
        message = f"{message}\nin {len(failed)} of {len(results)} repetitions".strip()
    return replace(worst, message=message, attempts=attempts if attempts[1:] else ())


def only_attempt(result: CaseResult) -> CaseAttempt:
    """Return the attempt behind a result that lists no attempts."""
    own = {Verdict.EXPECTED_FAILURE: Verdict.FAILED, Verdict.UNEXPECTED_PASS: Verdict.PASSED}
    verdict = own.get(result.verdict, result.verdict)
    attempt = CaseAttempt(verdict=verdict, seconds=result.seconds, message=result.message)
    way = CaseRunMode.BATCH if result.case else CaseRunMode.WHOLE
    return replace(attempt, output=result.output if verdict in FAILING else "", way=way)
