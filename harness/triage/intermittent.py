"""Measures how often an intermittent failure occurs, so that later steps can be repeated enough."""

from harness.model.results import FAILING, Verdict
from harness.triage.bisect.search import BAD, GOOD, UNKNOWN
from harness.triage.experiments.repeats import CONFIDENCE, FailureRate, as_result
from harness.triage.failure import TriageContext, TriagedFailure, nearest_first
from harness.triage.matchers import FailedCaseMatcher

_FAILURES_WANTED = 10
_MOST_RUNS = 504
_MOST_PASSES = 1000
# Triage gives up on a case that has not failed once in this many runs, or in this many seconds.
_RUNS_IN_VAIN, _SECONDS_IN_VAIN = 120, 300
_MOST_CELLS = 8


def measure_failure_rate(triage: TriageContext, failure: TriagedFailure) -> None:
    """Rerun the cases until their rate is known, and decide how many passes a later step needs."""
    _keep_own_cases(failure)
    rate = _measure(triage, failure)
    counts = f"The case failed in {rate.failures} of {rate.runs} more runs in {failure.example.id}"
    if not (passes := rate.failures and rate.passes_needed(_MOST_PASSES)):
        triage.note(failure, f"{counts}, which is too seldom to search for the cause.")
        return
    failure.passes_needed, failure.repeats = passes, 0
    triage.note(
        failure,
        f"{counts}. So each later step counts as a pass only after {passes} passes in a row, "
        f"which gives {CONFIDENCE:.1%} confidence at that rate.",
    )
    green = (triage.cells[id] for id in triage.green_ids(failure) if id in triage.cells)
    for cell in nearest_first(green, failure.example)[:_MOST_CELLS]:
        failure.extra_cells.append((cell, answer := triage.ask(failure, cell)))
        if answer in (GOOD, BAD):
            how = f"passes {passes} times" if answer is GOOD else "fails too when it is repeated"
            triage.note(failure, f"{cell.id}, which passed in the run, {how}.")


def _keep_own_cases(failure: TriagedFailure) -> None:
    """Leave out the cases of other failures, and match a flaky case by its failed attempts."""
    failure.cases = failure.own_cases
    flaky = (result for result in failure.results if result.verdict is Verdict.FLAKY)
    failed = (as_result(r, each) for r in flaky for each in r.attempts if each.verdict in FAILING)
    steady = (
        each
        for each in failure.matchers
        if isinstance(each, FailedCaseMatcher) and each.verdict is not Verdict.FLAKY
    )
    matchers = dict.fromkeys([*steady, *map(FailedCaseMatcher.of, failed)])
    failure.matchers = [*matchers] or failure.matchers


def _measure(triage: TriageContext, failure: TriagedFailure) -> FailureRate:
    """Run the cases in batches until enough of them have failed, or that seems hopeless."""
    failures, runs, seconds = 0, 0, 0.0
    for batch in triage.batches(failure.experiment(failure.example), _MOST_RUNS):
        answers = [answer for answer in map(failure.judge, batch) if answer is not UNKNOWN]
        failures, runs = failures + answers.count(BAD), runs + len(answers)
        seconds += sum(result.seconds for seen in batch for result in seen.results)
        is_in_vain = not failures and (runs >= _RUNS_IN_VAIN or seconds > _SECONDS_IN_VAIN)
        if failures >= _FAILURES_WANTED or is_in_vain or not answers:
            break
    return FailureRate(failures=failures, runs=runs)
