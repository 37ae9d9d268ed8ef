"""Confirms the pass on which a blame rests, by running that build and a failing one in turn.

A failure proves that a build has the fault, but a pass may be luck. Passes in a row may all be the
same luck, as when a case takes its seed from the clock. Runs that alternate cannot share their luck
and still differ, so each turn counts, however quickly it follows the last.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from harness.triage.bisect.search import BAD, GOOD, UNKNOWN, BisectVerdict
from harness.triage.experiments.experiment import Experiment, ExperimentResult
from harness.triage.experiments.repeats import rounds_of
from harness.triage.failure import TriageContext, TriagedFailure

STEADY_TURNS = 5
"""At any rate of failure, two equal builds fail and pass in that order at most once in 4 turns."""
_INTERMITTENT_TURNS = 10
"""If two builds are equal, a failure is as likely to fall to the one as to the other."""
_PATIENCE = 10
"""The failing build gets this many turns for each in which it has to fail."""
_TURNS_IN_A_STREAK = 4

_Judge = Callable[[ExperimentResult], BisectVerdict]


def judge_turns(
    turns: Iterable[tuple[BisectVerdict, BisectVerdict]], *, is_intermittent: bool
) -> BisectVerdict:
    """Judge a build by turns, each of which has a failing build's verdict and then its own.

    Return BAD if it fails, and GOOD once luck would explain its passes less than once in 1000.
    Return UNKNOWN if the turns end first, or if a failure that seemed steady does not occur.
    """
    missing = _INTERMITTENT_TURNS if is_intermittent else STEADY_TURNS
    for control, own in turns:
        if own is not GOOD:
            return BAD if own is BAD else UNKNOWN
        if control is GOOD and not is_intermittent:
            return UNKNOWN
        if not (missing := missing - (control is BAD)):
            return GOOD
    return UNKNOWN


def confirm_pass(
    triage: TriageContext,
    failure: TriagedFailure,
    passed: Experiment,
    subject: str,
    judge: _Judge | None = None,
) -> BisectVerdict:
    """Return GOOD if an experiment that passed is confirmed to. Otherwise record why it is not.

    `subject` names its build in the evidence. If a failure that seemed steady proves not to be,
    it is marked as intermittent, and no longer `reproduces` until its rate has been measured.
    """
    if failure.stage != "test":
        return GOOD
    example, was_intermittent = failure.example, failure.is_intermittent
    seen: list[tuple[BisectVerdict, BisectVerdict]] = []

    def turns() -> Iterator[tuple[BisectVerdict, BisectVerdict]]:
        for turn in _turns(triage, failure, passed, judge or failure.judge):
            seen.append(turn)
            yield turn

    # This line remains if the budget ends first.
    failure.evidence.append(doubt := f"{subject} passed, but that is not confirmed.")
    verdict = judge_turns(turns(), is_intermittent=was_intermittent)
    controls = [control for control, _ in seen]
    if verdict is UNKNOWN and (was_intermittent or GOOD not in controls):
        why = f"{example.id} failed in only {controls.count(BAD)} of {len(seen)} turns beside it"
        why = why if seen[-1][1] is GOOD else "it failed in another way when it was run again"
        failure.evidence.remove(doubt)
        triage.note(failure, f"{subject} passed, but that is not confirmed: {why}.")
        return verdict
    failure.evidence.remove(doubt)
    if verdict is BAD:
        triage.note(failure, f"{subject} passed at first, and fails when it is run again.")
    elif verdict is UNKNOWN:
        triage.note(failure, f"Run again, the case both fails and passes in {example.id}.")
    if verdict is not GOOD and not was_intermittent:
        failure.start_over_as_intermittent()
    return verdict


def confirm_nearest_cell(triage: TriageContext, failure: TriagedFailure) -> None:
    """Confirm that the green cell which is most like the failing one does not have the failure."""
    if good := next(triage.neighbours(failure, failure.example), None):
        confirm_pass(triage, failure, failure.experiment(good), good.id)


def _turns(
    triage: TriageContext, failure: TriagedFailure, passed: Experiment, judge: _Judge
) -> Iterator[tuple[BisectVerdict, BisectVerdict]]:
    """Run the example cell and the experiment in turn, and yield both verdicts each time.

    The two have their own build trees, so no turn has to build anything.
    """
    rounds = max(2, failure.passes_needed // _TURNS_IN_A_STREAK) if failure.passes_needed else 1
    needed = _INTERMITTENT_TURNS if failure.is_intermittent else STEADY_TURNS
    control = failure.experiment(failure.example)

    def run(experiment: Experiment, take: int, judge: _Judge) -> BisectVerdict:
        turn = replace(experiment, take=take, rounds=rounds, confirms=passed.key)
        seen = triage.runner.observe(turn)
        if experiment is control and not failure.is_intermittent:
            return judge(seen)
        answers = [judge(each) for each in rounds_of(seen)]
        return BAD if BAD in answers else next((a for a in answers if a is not GOOD), GOOD)

    for take in range(1, _PATIENCE * needed + 1):
        yield run(control, take, failure.judge), run(passed, take, judge)
