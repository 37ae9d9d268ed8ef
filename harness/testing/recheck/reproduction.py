"""Tries to make a case fail again, in the circumstances in which the harness ran it."""

from collections.abc import Sequence

from harness.model.results import FAILING
from harness.testing.recheck.circumstances import CellExecutionHistory
from harness.testing.recheck.steps import CaseUnderRecheck, ConcurrentProcess, RerunStep, seconds_of
from harness.testing.recheck.trials import RecheckTrialResult, RecheckTrialRunner

# Processes never start exactly as they did, so a try that misses is followed by other timings.
_SHIFTS = (0.0, 0.3, -0.3, 0.1, -0.1, 0.6, -0.6)
# Slow neighbours are left out of the first tries, since a quick one may be enough.
_QUICK_SECONDS = 2.0
_TRIES_WITH_QUICK_ONES = 3
_CHEAP_SECONDS = 0.1


class FailureReproduction:
    """The rerun of a failed process, together with what ran before it and beside it."""

    def __init__(
        self,
        suspects: Sequence[CaseUnderRecheck],
        circumstances: CellExecutionHistory,
        trials: RecheckTrialRunner,
        *,
        case_only: bool,
    ) -> None:
        """Plan the rerun. With `case_only`, the case runs without its batch or earlier tests."""
        first = suspects[0]
        self.suspects = suspects
        self.step = RerunStep(first.test, [first.case] if case_only else first.origin.cases)
        self._all_neighbours = circumstances.neighbours(first, case_only=case_only)
        ran = [] if case_only else circumstances.steps_that_ran_before(first)
        together = {first.test, *(each.step.test for each in self._all_neighbours)}
        needed = circumstances.needed_steps({*together, *(step.test for step in ran)})
        others = {step.test for step in ran} | together
        self.before = [*(step for step in needed if step.test not in others), *ran]
        longest = max(_QUICK_SECONDS, 3 * self.step.seconds)
        quick = [each for each in self._all_neighbours if each.step.seconds <= longest]
        # A case that fails alone has probably run too early, and a neighbour may hide that.
        fails_alone = first.state.passes_alone is False
        self.neighbours = [] if fails_alone else quick or self._all_neighbours
        self._trials = trials
        self._misses = 0
        self._has_failed = False

    @property
    def is_approximate(self) -> bool:
        """Return whether a local process stands in for a neighbour from another cell or run."""
        return any(each.is_stand_in for each in self.neighbours)

    @property
    def is_cheap(self) -> bool:
        """Return whether the rerun is so brief that many tries cost little, and may be needed."""
        steps = [self.step, *(each.step for each in self.neighbours)]
        return bool(self.neighbours) and seconds_of([*self.before, *steps]) < _CHEAP_SECONDS

    async def attempt(self) -> RecheckTrialResult | None:
        """Try once more. Return None if there is no time for it."""
        is_in_vain = self._misses == _TRIES_WITH_QUICK_ONES and not self._has_failed
        if is_in_vain and len(self.neighbours) < len(self._all_neighbours):
            self.neighbours, self._misses = self._all_neighbours, 0
        trial = await self.beside(self.neighbours)
        self._has_failed |= self.has_failure(trial)
        self._misses += not (self.has_failure(trial) if self.is_cheap else self._has_failed)
        return trial

    async def beside(self, neighbours: Sequence[ConcurrentProcess]) -> RecheckTrialResult | None:
        """Rerun the process beside these neighbours only. Return None if there is no time."""
        budget = self.step.test.program.budget
        longest = max(step.seconds for step in [self.step, *(each.step for each in neighbours)])
        if seconds_of(self.before) + longest >= budget.left:
            return None
        trial = await self._trials.beside(
            self.before,
            self.step,
            self.suspects[0].origin,
            neighbours,
            shift=_SHIFTS[self._misses % len(_SHIFTS)],
            repeats=self.is_cheap and self._misses >= _TRIES_WITH_QUICK_ONES,
            max_wait=budget.left,
        )
        budget.left -= trial.seconds
        return trial

    def has_failure(self, trial: RecheckTrialResult | None) -> bool:
        """Return whether any of the suspects failed in the trial."""
        attempts = (trial.attempt_at(suspect) for suspect in self.suspects) if trial else ()
        return any(attempt and attempt.verdict in FAILING for attempt in attempts)
