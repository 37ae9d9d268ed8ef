"""The state of a case that has failed, and the transitions that decide whether it is excused.

This module is pure: it starts no process and reads no clock. Its callers run the attempt that a
state's phase asks for, and pass the outcome to the transition of that name.

    SUSPECTED ──passes as registered──▶ REPRODUCING ──fails again──▶ VERIFYING ──▶ EXCUSED
        │                                   │ never fails again          │ fails as registered
        ├─fails as registered─▶ FAILED      └──────────▶ FLAKY ◀─────────┘
        ├─out of time─▶ UNCONFIRMED
        └─passes a retry─▶ RETRIED

A case that is shown to have been short of its shared GPU does not have to fail again.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from harness.model.device_faults import device_faults_in
from harness.model.results import FAILING, CaseAttempt, CaseRunMode, Verdict, first_few
from harness.results import RUN_ENDED

_BY_CHANCE = "passes on a second attempt, and nothing shows that the harness caused the failure"
_NOT_ALWAYS = "passes on some attempts and fails on others, as the project runs it"
_BY_THE_HARNESS = "fails only in the batch or order in which the harness ran it"
_RETRIED = "passes on a retry"
_HOW_TO_ACCEPT = "Fix the test, or accept its flakiness with --retries N or allow_flaky = true"

# A case that fails at random with the chance p is excused with the chance
# p³(1 - p)¹⁰ + (1 - p)²⁵ at most: 0.09 % if p is 0.3, and 7 % if it is 0.1.
_REPRODUCTIONS_WANTED = 3
_MOST_TRIES = 10
# Brief tests collide only now and then. The rarer that is, the more passes it takes to mean much.
_MOST_CHEAP_TRIES = 100
_PASSES_PER_TRIES_TO_FAIL = 4
_PASSES_IF_STEADY = 10
MOST_PASSES = 25
# If time runs out, these keep a steady conflict's chance of a wrong excuse below 0.5 %.
_FEWEST_PASSES_IF_STEADY = 5


class RecheckPhase(Enum):
    """The stage that the recheck of a failed case has reached."""

    SUSPECTED = auto()
    """The case failed, and the way in which the harness ran it may be the cause."""
    REPRODUCING = auto()
    """The case passed as the project runs it. Next, it has to fail as the harness ran it."""
    VERIFYING = auto()
    """The case failed again. Next, it has to keep passing as the project runs it."""
    FAILED = auto()
    UNCONFIRMED = auto()
    """The case failed, and there was no time to run it as the project does."""
    FLAKY = auto()
    """The case has both failed and passed, and nothing explains that."""
    RETRIED = auto()
    """The case passed one of the retries that the user asked for."""
    EXCUSED = auto()
    """The harness's parallel running or splitting caused the failure."""


_UNDECIDED = (RecheckPhase.SUSPECTED, RecheckPhase.REPRODUCING, RecheckPhase.VERIFYING)
_NEVER_CLEARED = (RecheckPhase.SUSPECTED, RecheckPhase.FAILED, RecheckPhase.UNCONFIRMED)


@dataclass(frozen=True)
class FinalCaseVerdict:
    """The verdict and message that a failed case ends up with."""

    shown: CaseAttempt
    """The output of this failure is reported."""
    verdict: Verdict
    message: str
    unconfirmed: bool = False
    fails_after: tuple[str, ...] = ()
    forbidden: bool = False


@dataclass(frozen=True, kw_only=True)
class FailedCaseState:
    """The evidence that has been gathered about a case since its first failure."""

    phase: RecheckPhase
    attempts: tuple[CaseAttempt, ...]
    reason: str = ""
    """This says why the case is flaky, excused or unconfirmed."""
    is_certain: bool = False
    """If true, the case has failed as the project runs it, so nothing can excuse it."""
    passes_alone: bool | None = None
    """This is None until the case has been tried in a process of its own."""
    passes: int = 0
    """The case ran so many times as the project runs it, and passed each time."""
    tries: int = 0
    """So many attempts were made to reproduce the failure, and `reproductions` of them did."""
    reproductions: int = 0
    fails_after: tuple[str, ...] = ()
    """If the case passes alone, these binaries ran when it failed as the project runs it."""
    is_approximate: bool = False
    """If true, the attempts to reproduce it had stand-ins for some of its neighbours."""
    gpu_shortage: str = ""
    """This says how the GPU that the case shared was shown to be too small."""

    @property
    def is_undecided(self) -> bool:
        return self.phase in _UNDECIDED

    @property
    def is_failing(self) -> bool:
        """Return whether the case has yet to pass in any way that counts."""
        return self.phase in _NEVER_CLEARED

    @property
    def may_be_harness_fault(self) -> bool:
        """Return whether the failure recurs only in the way that the harness ran the case."""
        return bool(self.reproductions) and not self.is_certain

    @property
    def _is_steady(self) -> bool:
        every_time = self.reproductions == self.tries == _REPRODUCTIONS_WANTED
        return (every_time or bool(self.gpu_shortage)) and not self.is_approximate

    @property
    def _passes_wanted(self) -> int:
        if self.tries <= _MOST_TRIES or self.gpu_shortage:
            return _PASSES_IF_STEADY if self._is_steady else MOST_PASSES
        return max(MOST_PASSES, _PASSES_PER_TRIES_TO_FAIL * self.tries // self.reproductions)

    def _with(self, attempt: CaseAttempt) -> Self:
        return replace(self, attempts=(*self.attempts, attempt))

    def _flaky(self, reason: str) -> Self:
        return replace(self, phase=RecheckPhase.FLAKY, reason=reason)

    def confirm(self) -> Self:
        """Take the failure as the project's own, without a further attempt."""
        return replace(self, phase=RecheckPhase.FAILED, is_certain=True)

    def after_rerun(self, attempt: CaseAttempt, *, is_retry: bool = False) -> Self:
        """Add an attempt that is no experiment: a retry, or a repeat that the harness needed."""
        state = self._with(attempt)
        if attempt.verdict in FAILING:
            # The failure voids whatever had cleared the case.
            return state if self.is_failing else state._flaky(_NOT_ALWAYS)
        if attempt.verdict is not Verdict.PASSED or not self.is_failing:
            return state
        if any(device_faults_in(each.message) for each in self.attempts):
            return self  # No later pass makes up for a device fault.
        if is_retry:
            return replace(state, phase=RecheckPhase.RETRIED, reason=_RETRIED)
        return state._flaky(_BY_CHANCE)

    def after_alone(self, attempt: CaseAttempt) -> Self:
        """Add an attempt in a process of its own, where that is not how the project runs it."""
        passes = attempt.verdict not in FAILING
        phase = RecheckPhase.SUSPECTED if passes else self.phase
        return replace(self._with(attempt), phase=phase, passes_alone=passes)

    def after_as_registered(self, attempt: CaseAttempt, binaries: tuple[str, ...] = ()) -> Self:
        """Add an attempt from restored files, as the project runs the case.

        `binaries` are those that ran for it, with its own last.
        """
        state = self._with(attempt)
        if attempt.verdict in FAILING:
            if self.phase is RecheckPhase.SUSPECTED:
                return replace(state.confirm(), fails_after=binaries if self.passes_alone else ())
            return replace(state._flaky(_NOT_ALWAYS), is_certain=True)
        state = replace(state, passes=self.passes + 1)
        if self.is_certain:
            return state._flaky(_NOT_ALWAYS)
        if self.phase is RecheckPhase.SUSPECTED:
            phase = RecheckPhase.VERIFYING if self.gpu_shortage else RecheckPhase.REPRODUCING
            return replace(state, phase=phase)
        enough = state.passes >= self._passes_wanted
        is_excused = enough and self.phase is RecheckPhase.VERIFYING
        return replace(state, phase=RecheckPhase.EXCUSED) if is_excused else state

    def after_gpu_shortage(self, evidence: str, *, is_approximate: bool = False) -> Self:
        """Add evidence that the shared GPU was too small, which takes the place of a reproduction.

        It is approximate if it is not a measurement of the case itself.
        """
        phase = RecheckPhase.VERIFYING if self.phase is RecheckPhase.REPRODUCING else self.phase
        return replace(self, phase=phase, gpu_shortage=evidence, is_approximate=is_approximate)

    def verify_alone(self) -> Self:
        """Go on to verify a case of a split binary, whose shortage needs no further cause."""
        return replace(self, phase=RecheckPhase.VERIFYING) if self.gpu_shortage else self

    def after_binary(self, attempt: CaseAttempt) -> Self:
        """Add an attempt in its registered process, but without the earlier tests."""
        own = self.fails_after[-1:] if attempt.verdict in FAILING else self.fails_after
        return replace(self._with(attempt), fails_after=own)

    def after_reproduction(
        self, attempt: CaseAttempt, is_approximate: bool = False, is_cheap: bool = False
    ) -> Self:
        """Add an attempt from restored files, beside the same neighbours and in the same batch."""
        state = replace(
            self._with(attempt),
            tries=self.tries + 1,
            reproductions=self.reproductions + (attempt.verdict in FAILING),
            is_approximate=self.is_approximate or is_approximate,
        )
        most = _MOST_CHEAP_TRIES if is_cheap else _MOST_TRIES
        if state.reproductions < _REPRODUCTIONS_WANTED and state.tries < most:
            return state
        if state.reproductions:
            return replace(state, phase=RecheckPhase.VERIFYING)
        return state._flaky(_BY_CHANCE)

    def explained_by(self, conflict: str) -> Self:
        """Name the conflict for which the case is excused."""
        return replace(self, reason=conflict) if self.phase is RecheckPhase.EXCUSED else self

    def give_up(self, why: str) -> Self:
        """End the investigation with the evidence that there is. `why` is what cut it short."""
        if not self.is_undecided:
            return self
        if self.is_certain:
            return self.confirm()
        if self._is_steady and self.passes >= _FEWEST_PASSES_IF_STEADY:
            return replace(self, phase=RecheckPhase.EXCUSED)
        if self.gpu_shortage and self.phase is RecheckPhase.VERIFYING:
            # The shortage accounts for the failure, and the case has passed without it.
            return replace(self, phase=RecheckPhase.EXCUSED)
        if self.passes or (self.passes_alone and self.attempts[0].way is CaseRunMode.BATCH):
            reason = f"passes on a second attempt, and the cause was not found: {why.rstrip('.')}"
            return self._flaky(reason)
        return replace(self, phase=RecheckPhase.UNCONFIRMED, reason=why)

    def judge(self, allow_flaky: bool | None) -> FinalCaseVerdict:
        """Return the verdict. An investigation that is still open counts as cut short."""
        state = self.give_up(RUN_ENDED)
        failures = [attempt for attempt in state.attempts if attempt.verdict in FAILING]
        if state.is_failing:
            return state._as_failure(failures)
        accepted = state.phase is not RecheckPhase.FLAKY if allow_flaky is None else allow_flaky
        reason = state.reason or state.gpu_shortage or _BY_THE_HARNESS
        advice = f". {_HOW_TO_ACCEPT}" if allow_flaky is None and not accepted else ""
        message = f"{reason}{advice}\n{failures[0].message}".strip()
        if state.phase is RecheckPhase.EXCUSED and state.attempts[-1].verdict is Verdict.SKIPPED:
            return FinalCaseVerdict(failures[0], Verdict.SKIPPED, message)
        return FinalCaseVerdict(failures[0], Verdict.FLAKY, message, forbidden=not accepted)

    def _as_failure(self, failures: list[CaseAttempt]) -> FinalCaseVerdict:
        # Alone, nothing else can have changed its verdict or mixed with its output.
        shown = next((each for each in failures if each.way is CaseRunMode.ALONE), failures[0])
        unconfirmed = self.phase is RecheckPhase.UNCONFIRMED
        last = f"unconfirmed: {self.reason}" if unconfirmed else self._likely_cause()
        message = f"{shown.message}\n{last}".strip() if last else shown.message
        return FinalCaseVerdict(shown, shown.verdict, message, unconfirmed, self.fails_after)

    def _likely_cause(self) -> str:
        """Return a sentence on what probably breaks a case that passes alone."""
        if earlier := self.fails_after[:-1]:
            return f"The case passes alone, but not after {first_few(earlier)}, as CTest runs it."
        if self.fails_after:
            return "The case passes alone, so an earlier case of its binary may break it."
        return ""


def record_failure(failure: CaseAttempt) -> FailedCaseState:
    """Return the state of a case after its first failure."""
    return FailedCaseState(phase=RecheckPhase.SUSPECTED, attempts=(failure,))
