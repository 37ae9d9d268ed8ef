"""Names the conflict behind a failure that the harness caused, and has later runs avoid it."""

from collections.abc import Sequence
from functools import partial

from harness.model.results import FAILING, Way, first_few
from harness.testing.leasing import Apart
from harness.testing.memory import Lesson
from harness.testing.recheck.circumstances import Circumstances
from harness.testing.recheck.reproduction import Reproduction
from harness.testing.recheck.steps import Neighbour, Suspect
from harness.testing.recheck.trials import TrialRunner
from harness.testing.verdicts.case_state import CaseState

_NEEDS_CASES = "needs earlier cases"
_NEEDS_TESTS = "needs earlier tests. Say so with DEPENDS or a fixture"
_SPOILT_IN_BATCH = "is spoilt by other cases of its batch"
_NEEDS_ORDER = "passes only in CTest's order of the tests. Say so with DEPENDS or a fixture"
_ENDS_WELL_WHOLE = "it ends well only after all of its cases"
_ENDS_WELL_APART = "it ends badly when its cases share a process"
# One conflict among its cases is no reason to stop splitting a binary that takes longer.
_CHEAP_SECONDS = 60.0


class CauseFinder:
    """Takes away parts of a reproduction, to see which of them the failure needs."""

    def __init__(
        self, reproduction: Reproduction, circumstances: Circumstances, trials: TrialRunner
    ) -> None:
        self._reproduction = reproduction
        self._circumstances = circumstances
        self._trials = trials

    async def name_and_remember(self) -> None:
        reproduction = self._reproduction
        # One that has also failed as the project runs it has nothing to gain.
        suspects = [each for each in reproduction.suspects if each.state.may_be_ours]
        culprits = await self._narrowed(reproduction.neighbours) if suspects else []
        for suspect in suspects:
            if culprits and suspect.state.passes_alone is not False:
                cause = _beside(suspect, culprits)
            else:
                cause = await self._by_itself(suspect)
            suspect.test.log.update(suspect.case, partial(CaseState.explained_by, conflict=cause))

    async def _narrowed(self, neighbours: Sequence[Neighbour]) -> Sequence[Neighbour]:
        """Return as few of the neighbours as were seen to be enough, which may be none."""
        if not neighbours or await self._fails_beside([]):
            return []
        while len(neighbours) > 1:
            middle = len(neighbours) // 2
            for half in (neighbours[:middle], neighbours[middle:]):
                if await self._fails_beside(half):
                    neighbours = half
                    break
            else:
                break
        return neighbours

    async def _fails_beside(self, neighbours: Sequence[Neighbour]) -> bool:
        """Give quick neighbours a second try, since one may miss by its timing."""
        reproduction = self._reproduction
        trial = await reproduction.beside(neighbours)
        if trial and neighbours and trial.seconds < 1 and not reproduction.has_failure(trial):
            trial = await reproduction.beside(neighbours)
        return reproduction.has_failure(trial)

    async def _by_itself(self, suspect: Suspect) -> str:
        """Explain a failure that needs no neighbour: by its batch, or by the order of the tests."""
        test, case = suspect.test, suspect.case
        conflicts, name = test.program.stage.conflicts, test.program.binary.name
        was_split = not self._circumstances.is_as_registered(suspect)
        if was_split and suspect.state.passes_alone and len(suspect.origin.cases) > 1:
            conflicts.add(victims=[(name, case)])
            return _SPOILT_IN_BATCH
        if was_split and not suspect.state.passes_alone and await self._passes_unaided(suspect):
            cause = _ENDS_WELL_WHOLE if test.shares_process else _ENDS_WELL_APART
            test.memory.lesson = Lesson(case, f"{case} {_NEEDS_CASES}" if case else cause)
            return _NEEDS_CASES if case else cause
        conflicts.add(in_order=[name])
        return _NEEDS_ORDER if suspect.state.passes_alone else _NEEDS_TESTS

    async def _passes_unaided(self, suspect: Suspect) -> bool:
        """Tell whether it passes as it is registered, without the tests before it."""
        if not self._circumstances.earlier_steps(suspect, with_neighbours=True):
            return True
        steps = self._circumstances.needed_steps([suspect.test])
        steps += self._circumstances.own_steps(suspect.test, [suspect])
        budget = suspect.test.program.budget
        trial = await self._trials.in_order(steps, Apart.PROJECT, budget.left)
        budget.left -= trial.seconds
        attempt = trial.attempt_at(suspect)
        return not attempt or attempt.verdict not in FAILING


def _beside(suspect: Suspect, culprits: Sequence[Neighbour]) -> str:
    test, case = suspect.test, suspect.case
    names = [each.step.test.program.binary.name for each in culprits]
    victims = [(test.program.binary.name, case)]
    if len(culprits) == len(culprits[0].step.cases) == 1:
        victims.append((names[0], culprits[0].step.cases[0]))
    test.program.stage.conflicts.add(victims=victims, neighbours=names)
    said = {
        f"{each.step.name}{' of another cell or run' * each.is_stand_in}": None for each in culprits
    }
    cause = f"conflicts with {first_few([*said])} when they run at the same time"
    is_own = any(each.step.test is test and not each.is_stand_in for each in culprits)
    if is_own and test.shares_process and test.expected(test.cases) < _CHEAP_SECONDS:
        test.memory.lesson = Lesson(case, f"{case or 'it'} {cause}")
    return f"{cause}. Give them a RESOURCE_LOCK, or files and ports of their own"


def remember_as_precaution(suspect: Suspect) -> None:
    """Keep a case away from all its neighbours, where there was no time to try them."""
    origin, program, state = suspect.origin, suspect.test.program, suspect.state
    if state.passes_alone is False:
        if state.passes and state.attempts[0].way is not Way.WHOLE:
            suspect.test.memory.lesson = Lesson(suspect.case, f"{suspect.case} {_NEEDS_CASES}")
    elif state.passes_alone:
        beside = program.stage.timeline.during(origin.start, origin.end)
        program.stage.conflicts.add(
            victims=[(program.binary.name, suspect.case)],
            neighbours=[each.binary for each in beside if each is not origin],
        )
