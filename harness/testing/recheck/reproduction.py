"""Tries to make a case fail again, in the circumstances in which the harness ran it."""

import asyncio
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.model.results import FAILING
from harness.scheduler.resources import await_all
from harness.testing.files.snapshot import FileSnapshot
from harness.testing.recheck import trials
from harness.testing.recheck.circumstances import CellTestRunOrder
from harness.testing.recheck.trials import CaseUnderRecheck, OverlappingTestProcess, RecheckTrial
from harness.testing.scheduling.leasing import TestIsolation, take_lease

# Processes never start exactly as they did, so a try that misses is followed by other timings.
_SHIFTS = (0.0, 0.3, -0.3, 0.1, -0.1, 0.6, -0.6)
# Slow neighbours are left out of the first tries, since a quick one may be enough.
_QUICK_SECONDS = 2.0
_TRIES_WITH_QUICK_ONES = 3
_CHEAP_SECONDS = 0.1
# Two processes that began almost together have to begin in the same order again.
_CLEAR_LEAD_SECONDS = 0.03
_NUMBER = re.compile(r"\d+")


@dataclass(eq=False)
class FailureReproduction:
    """The rerun of a failed process, together with what ran before it and beside it."""

    suspects: Sequence[CaseUnderRecheck]
    history: CellTestRunOrder
    files: FileSnapshot
    case_only: bool
    """If true, the case runs without its batch or earlier tests."""

    def __post_init__(self) -> None:
        first, history, case_only = self.suspects[0], self.history, self.case_only
        self.step = trials.RerunStep(first.test, [first.case] if case_only else first.origin.cases)
        self._all_neighbours = history.neighbours(first, case_only=case_only)
        ran = [] if case_only else history.steps_that_ran_before(first)
        together = {first.test, *(each.step.test for each in self._all_neighbours)}
        needed = history.needed_steps({*together, *(step.test for step in ran)})
        others = {step.test for step in ran} | together
        self.before = [*(step for step in needed if step.test not in others), *ran]
        longest = max(_QUICK_SECONDS, 3 * self.step.seconds)
        quick = [each for each in self._all_neighbours if each.step.seconds <= longest]
        # A case that fails alone has probably run too early, and a neighbour may hide that.
        fails_alone = first.state.passes_alone is False
        self.neighbours = [] if fails_alone else quick or self._all_neighbours
        self._misses = 0
        self._has_failed = False
        self._seen_together: list[tuple[trials.RerunStep, trials.RerunResult]] = []

    @property
    def is_approximate(self) -> bool:
        """Return whether a local process stands in for a neighbour from another cell or run."""
        return any(each.is_stand_in for each in self.neighbours)

    @property
    def is_cheap(self) -> bool:
        """Return whether the rerun is so brief that many tries cost little, and may be needed."""
        steps = [self.step, *(each.step for each in self.neighbours)]
        return bool(self.neighbours) and trials.seconds_of([*self.before, *steps]) < _CHEAP_SECONDS

    async def attempt(self) -> RecheckTrial | None:
        """Try once more. Return None if there is no time for it."""
        is_in_vain = self._misses == _TRIES_WITH_QUICK_ONES and not self._has_failed
        if is_in_vain and len(self.neighbours) < len(self._all_neighbours):
            self.neighbours, self._misses = self._all_neighbours, 0
        trial = await self.beside(self.neighbours)
        self._has_failed |= self.has_failure(trial)
        self._misses += not (self.has_failure(trial) if self.is_cheap else self._has_failed)
        return trial

    async def beside(self, neighbours: Sequence[OverlappingTestProcess]) -> RecheckTrial | None:
        """Rerun the process beside these neighbours only. Return None if there is no time."""
        budget = self.step.test.program.budget
        longest = max(step.seconds for step in [self.step, *(each.step for each in neighbours)])
        if trials.seconds_of(self.before) + longest >= budget.left:
            return None
        steps = [*self.before, self.step, *(each.step for each in neighbours)]
        async with trials.fresh_trial(self.files, steps, budget.left) as trial:
            await trial.run(self.before, TestIsolation.PROJECT, shares_temporary=False)
            await self._together(trial, neighbours)
        budget.left -= trial.seconds
        return trial

    async def _together(
        self, trial: RecheckTrial, neighbours: Sequence[OverlappingTestProcess]
    ) -> None:
        """Start the process and its neighbours with about the delays that they had at first."""
        step, origin, mark = self.step, self.suspects[0].origin, trial.mark
        # A brief neighbour that keeps missing starts again and again until the step has ended.
        repeats = self.is_cheap and self._misses >= _TRIES_WITH_QUICK_ONES
        offsets = [_offset(each, step, _SHIFTS[self._misses % len(_SHIFTS)]) for each in neighbours]
        first, program = min([0.0, *offsets]), step.test.program
        # All of them share one lease, so that none has to wait for the core of another.
        quiet = await take_lease(program, step.seconds, TestIsolation.PROJECT, experiment=mark)
        seen: list[tuple[trials.RerunStep, trials.RerunResult]] = []
        began = asyncio.get_running_loop().time()
        try:
            own = asyncio.create_task(trial.run_later(-first, step, origin))

            async def neighbour(each: OverlappingTestProcess, delay: float) -> None:
                seen.append((each.step, await trial.run_later(delay, each.step, each.execution)))
                while repeats and not own.done():
                    await trial.run_later(0, each.step, each.execution)

            delays = (0 if repeats else offset - first for offset in offsets)
            await await_all([own, *map(neighbour, neighbours, delays)])
        finally:
            quiet.release()
        trial.observed = [(step, own.result())]
        self._seen_together = [*trial.observed, *seen]
        trial.seconds += asyncio.get_running_loop().time() - began

    def other_victim(self, suspect: CaseUnderRecheck, trial: RecheckTrial) -> str | None:
        """Name a sound case that failed in the rerun with the message that the suspect had.

        Which of the cases that compete for a GPU is left without is a matter of chance.
        """
        if not self.neighbours or self.has_failure(trial):
            return None
        message = _NUMBER.sub("", suspect.state.attempts[0].message)
        for step, seen in self._seen_together:
            log = step.test.log
            for case, attempt in seen.attempts.items():
                is_sound = log[case].passes_alone if case in log else case not in log.origins
                is_on_gpu = seen.execution.uuids & suspect.origin.uuids
                is_listed = case in step.cases and not log.rules.of(case).known_failure
                if attempt.verdict not in FAILING or _NUMBER.sub("", attempt.message) != message:
                    continue
                if is_sound and is_on_gpu and is_listed:
                    return trials.RerunStep(step.test, [case]).name
        return None

    def has_failure(self, trial: RecheckTrial | None) -> bool:
        """Return whether any of the suspects failed in the trial."""
        attempts = (trial.attempt_at(suspect) for suspect in self.suspects) if trial else ()
        return any(attempt and attempt.verdict in FAILING for attempt in attempts)


def _offset(neighbour: OverlappingTestProcess, step: trials.RerunStep, shift: float) -> float:
    """Return the neighbour's delay after the step, less `shift` times the shorter one's time."""
    shorter = min(step.seconds, neighbour.step.seconds)
    lead = max(abs(neighbour.offset), min(_CLEAR_LEAD_SECONDS, shorter / 5))
    return math.copysign(lead, neighbour.offset) - shift * shorter
