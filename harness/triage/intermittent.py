"""Measures how often an intermittent failure occurs, so that later steps can be repeated enough."""

import time
from collections.abc import Iterator

from harness.model.results import FAILING, Verdict
from harness.triage.bisect.search import BAD, GOOD, UNKNOWN
from harness.triage.confirm import confirm_pass
from harness.triage.experiments.experiment import ExperimentResult
from harness.triage.experiments.repeats import (
    CONFIDENCE,
    FIRST_BATCH,
    FailureRate,
    as_result,
    rounds_of,
)
from harness.triage.failure import TriageContext, TriagedFailure, nearest_first
from harness.triage.matchers import FailedCaseMatcher

_FAILURES_WANTED = 10
_MOST_RUNS = 504
_MOST_PASSES = 1000
# Triage gives up on a case that has not failed once in this many runs, or in this many seconds.
_RUNS_IN_VAIN, _SECONDS_IN_VAIN = 120, 300
_MOST_CELLS = 8
# Quick runs share their second, and with it any seed that they take from the clock.
_SECONDS_TRIED = 12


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
        if (answer := triage.ask(failure, cell)) is GOOD:
            answer = confirm_pass(triage, failure, failure.experiment(cell), cell.id)
        failure.extra_cells.append((cell, answer))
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
    if runs and not failures and seconds < _SECONDS_TRIED:
        for batch in _one_batch_a_second(triage, failure):
            answers = [answer for answer in map(failure.judge, batch) if answer is not UNKNOWN]
            failures, runs = failures + answers.count(BAD), runs + len(answers)
            if failures >= _FAILURES_WANTED:
                break
    return FailureRate(failures=failures, runs=runs)


def _one_batch_a_second(
    triage: TriageContext, failure: TriagedFailure
) -> Iterator[list[ExperimentResult]]:
    """Yield the results of some more batches, each begun in another second of the clock."""
    for take in range(-_SECONDS_TRIED, 0):
        batch = failure.experiment(failure.example, rounds=FIRST_BATCH, take=take)
        if not triage.runner.cache.latest(batch.key, ExperimentResult):
            triage.runner.context.stop.wait(1 - time.time() % 1)
        yield rounds_of(triage.runner.observe(batch))
