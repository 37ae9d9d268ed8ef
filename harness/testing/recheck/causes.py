"""Names the conflict behind a failure that the harness caused, and has later runs avoid it."""

from collections.abc import Sequence

from harness.model.results import FAILING, CaseRunMode, first_few
from harness.testing.batching.timing_cache import NoSplitReason
from harness.testing.recheck.reproduction import FailureReproduction
from harness.testing.recheck.trials import CaseUnderRecheck, OverlappingTestProcess, run_in_order
from harness.testing.scheduling.leasing import TestIsolation

_NEEDS_CASES = "needs earlier cases of its binary to run first"
_DECLARE = "Declare the order with DEPENDS or a fixture"
_NEEDS_TESTS = f"needs earlier tests to run first. {_DECLARE}"
_FAILS_IN_BATCH = "fails when it shares a process with the other cases of its batch"
_NEEDS_ORDER = f"passes only when the tests run in CTest's order. {_DECLARE}"
_NEEDS_ALL_CASES = "the binary exits cleanly only when all its cases run in one process"
_NEEDS_OWN_PROCESS = "the binary exits with an error when its cases share a process"
# One conflict among its cases is no reason to stop splitting a binary that takes longer than this.
_CHEAP_SECONDS = 60.0


async def find_conflicts(reproduction: FailureReproduction) -> None:
    """Give each excused case its cause, and store that conflict for later runs."""
    # A case that has also failed as the project runs it cannot be excused.
    suspects = [each for each in reproduction.suspects if each.state.may_be_harness_fault]
    culprits = await _narrowed(reproduction) if suspects else []
    for suspect in suspects:
        if culprits and suspect.state.passes_alone is not False:
            cause = _blame_neighbours(suspect, culprits)
        else:
            cause = await _by_itself(reproduction, suspect)
        suspect.update(suspect.state.explained_by(cause))


async def _narrowed(reproduction: FailureReproduction) -> list[OverlappingTestProcess]:
    """Return as few of the neighbours as were seen to be enough, which may be none."""
    neighbours = reproduction.neighbours
    if not neighbours or await _fails_beside(reproduction, []):
        return []
    while len(neighbours) > 1:
        middle = len(neighbours) // 2
        for half in (neighbours[:middle], neighbours[middle:]):
            if await _fails_beside(reproduction, half):
                neighbours = half
                break
        else:
            break
    return neighbours


async def _fails_beside(
    reproduction: FailureReproduction, others: list[OverlappingTestProcess]
) -> bool:
    """Return whether the failure recurs beside these neighbours, trying quick ones twice."""
    trial = await reproduction.beside(others)
    if trial and others and trial.seconds < 1 and not reproduction.has_failure(trial):
        trial = await reproduction.beside(others)
    return reproduction.has_failure(trial)


async def _by_itself(reproduction: FailureReproduction, suspect: CaseUnderRecheck) -> str:
    """Explain a failure that needs no neighbour: by its batch, or by the order of the tests."""
    test, case, passes_alone = suspect.test, suspect.case, suspect.state.passes_alone
    conflicts, name = test.program.context.conflicts, test.program.binary.name
    was_split = not reproduction.history.is_as_registered(suspect)
    if was_split and passes_alone and len(suspect.origin.cases) > 1:
        conflicts.add(victims=[(name, case)])
        return _FAILS_IN_BATCH
    if was_split and not passes_alone and await _passes_by_itself(reproduction, suspect):
        cause = _NEEDS_ALL_CASES if test.shares_process else _NEEDS_OWN_PROCESS
        test.timings.lesson = NoSplitReason(case, f"{case} {_NEEDS_CASES}" if case else cause)
        return _NEEDS_CASES if case else cause
    conflicts.add(in_order=[name])
    return _NEEDS_ORDER if passes_alone else _NEEDS_TESTS


async def _passes_by_itself(reproduction: FailureReproduction, suspect: CaseUnderRecheck) -> bool:
    """Return whether the case passes as it is registered, without the tests before it."""
    history, files = reproduction.history, reproduction.files
    if not history.earlier_steps(suspect, with_neighbours=True):
        return True
    steps = history.registered_steps(suspect.test, [suspect])
    trial = await run_in_order(files, steps, TestIsolation.PROJECT, suspect.budget.left)
    suspect.budget.left -= trial.seconds
    attempt = trial.attempt_at(suspect)
    return not attempt or attempt.verdict not in FAILING


def _blame_neighbours(suspect: CaseUnderRecheck, culprits: Sequence[OverlappingTestProcess]) -> str:
    """Remember the conflict of a case with these neighbours, and return its description."""
    test, case = suspect.test, suspect.case
    names = [each.step.test.program.binary.name for each in culprits]
    victims = [(test.program.binary.name, case)]
    if len(culprits) == len(culprits[0].step.cases) == 1:
        victims.append((names[0], culprits[0].step.cases[0]))
    test.program.context.conflicts.add(victims=victims, neighbours=names)
    described = {c.step.name + " of another cell or run" * c.is_stand_in: None for c in culprits}
    cause = f"conflicts with {first_few([*described])} when they run at the same time"
    is_own = any(each.step.test is test and not each.is_stand_in for each in culprits)
    if is_own and test.shares_process and test.expected(test.cases) < _CHEAP_SECONDS:
        test.timings.lesson = NoSplitReason(case, f"{case or 'the binary'} {cause}")
    return f"{cause}. Give them a RESOURCE_LOCK, or files and ports of their own"


def remember_as_precaution(suspect: CaseUnderRecheck) -> None:
    """Keep a case away from all its neighbours, where there was no time to try them."""
    case, origin, program, state = suspect.case, suspect.origin, suspect.test.program, suspect.state
    if state.passes_alone is False:
        if state.passes and state.attempts[0].way is not CaseRunMode.WHOLE:
            suspect.test.timings.lesson = NoSplitReason(case, f"{case} {_NEEDS_CASES}")
    elif state.passes_alone:
        beside = program.context.timeline.during(origin.start, origin.end)
        names = [each.binary for each in beside if each is not origin]
        program.context.conflicts.add(victims=[(program.binary.name, case)], neighbours=names)
