"""Combines how a test process ended with what its monitors saw."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from harness.model.results import FAILING, CaseAttempt, CaseRunMode, Verdict
from harness.system.process import CommandResult
from harness.testing.process import sanitizers
from harness.testing.process.launch import TestProcessExit
from harness.testing.process.monitor import OutputBudget, ResultMonitor, severity
from harness.testing.scheduling.timeline import TestProcessRecord

RAN_NO_CASE = "the binary exited with 0 before it ran any case"


def attempt_from(outcome: CommandResult, verdict: Verdict, message: str = "") -> CaseAttempt:
    """Return an attempt with the time and the output of a whole process."""
    seconds = outcome.seconds
    return CaseAttempt(verdict=verdict, seconds=seconds, message=message, output=outcome.output)


def failure_from_exit(outcome: CommandResult, where: str = "", early: bool = True) -> CaseAttempt:
    """Return the failure that an exit stands for.

    An `early` exit is a crash, whatever its status.
    """
    if outcome.timed_out:
        verdict = Verdict.TIMED_OUT
    else:
        crashed = outcome.signalled or (early and outcome.code is not None)
        verdict = Verdict.CRASHED if crashed else Verdict.FAILED
    message = " ".join(filter(None, [outcome.ending, "" if outcome.code is None else where]))
    message = "\n".join(filter(None, [message, sanitizers.summary_in(outcome.output)]))
    return attempt_from(outcome, verdict, message)


@dataclass(kw_only=True)
class TestProcessResults:
    """The results of one test process. A case of its batch that is not here did not run."""

    ending: TestProcessExit
    ended: dict[str, CaseAttempt] = field(default_factory=dict)
    """This field and the next five combine the fields of those names in each rank's monitor."""
    unsure: set[str] = field(default_factory=set)
    unstarted: set[str] = field(default_factory=set)
    began: bool = False
    finished: bool = False
    garbled: bool = False
    silent: bool = False
    """If true, the process was monitored as it ran whole, and its framework never began."""
    global_failure: CaseAttempt | None = None
    """The framework reported this failure outside any case."""
    problem: CaseAttempt | None = None
    """This is a crash, timeout or error exit that no case accounts for."""
    execution: TestProcessRecord = field(init=False, compare=False, repr=False)
    """This says when the process ran. The code that started the process sets it, and `way` too."""
    way: CaseRunMode = CaseRunMode.BATCH

    @property
    def outcome(self) -> CommandResult:
        return self.ending.outcome

    @property
    def ran_no_case(self) -> bool:
        """Return whether the process exited with 0 before its framework began."""
        return self.outcome.ok and not self.began

    @property
    def has_device_report(self) -> bool:
        return bool(self.ending.device_log and self.ending.device_log.reports)

    @property
    def failure_outside_cases(self) -> CaseAttempt | None:
        return self.problem or self.global_failure


def combine_results_of_ranks(
    ending: TestProcessExit, monitors: Sequence[ResultMonitor], failure_code: int | None
) -> TestProcessResults:
    """Combine the reports of all ranks, and blame a bad exit on the case that caused it.

    `failure_code` is the framework's exit status after a failed case, or None if that varies.
    """
    active = {rank: w for rank, w in enumerate(monitors) if w.began or rank == ending.dead_rank}
    active = active or {0: monitors[0]}
    outcome, ranked = ending.outcome, len(monitors) > 1
    trace = TestProcessResults(
        ending=ending,
        ended=_merged(active) if ranked else monitors[0].ended,
        unsure=set().union(*(w.unsure for w in active.values())),
        unstarted=set().union(*(w.unstarted for w in active.values())),
        began=any(w.began for w in active.values()),
        finished=all(w.finished for w in active.values()),
        garbled=any(w.garbled for w in active.values()),
    )
    if text := next((w.global_failure for w in active.values() if w.global_failure), ""):
        failure = CaseAttempt(verdict=Verdict.FAILED, message=text, output=outcome.output)
        trace.global_failure = failure
    if ending.abandoned:
        return trace
    # Only a case that took most of the test's TIMEOUT is blamed for it. Any other runs again.
    limit = ending.exceeded_total
    if limit and (trace.finished or ending.in_case <= outcome.seconds / 2):
        message = f"the test's cases together took more than its TIMEOUT of {limit:g} s"
        trace.problem = replace(failure_from_exit(outcome), message=message)
    elif not trace.finished:
        _blame_death(trace, active, ranked)
    elif not outcome.ok and not _is_explained(trace, failure_code):
        trace.problem = failure_from_exit(outcome, "after the last case", early=False)
    return trace


def _is_explained(trace: TestProcessResults, failure_code: int | None) -> bool:
    outcome = trace.outcome
    if outcome.timed_out or outcome.signalled or sanitizers.summary_in(outcome.output):
        return False
    failed = trace.global_failure or any(a.verdict in FAILING for a in trace.ended.values())
    return bool(failed) and failure_code in (None, outcome.code)


def _blame_death(trace: TestProcessResults, active: dict[int, ResultMonitor], ranked: bool) -> None:
    """Fail the cases in which an unfinished process died, or else the process itself."""
    ending, outcome = trace.ending, trace.outcome
    stuck = {rank: monitor for rank, monitor in active.items() if not monitor.finished}
    # The others went on without the rank that is furthest behind, or wait for it.
    rank = min(stuck, key=lambda rank: stuck[rank].steps)
    if ending.dead_rank in stuck:
        rank = ending.dead_rank
    elif not outcome.timed_out and len({tuple(w.running) for w in stuck.values()}) > 1:
        trace.garbled = True
    if not (crashed_cases := stuck[rank].crashed_cases()):
        where = "outside any case" if trace.ended else "before the first case"
        where = f"{where}, on rank {rank}" if ranked and trace.began else where
        trace.problem = failure_from_exit(outcome, where, early=trace.began)
        return
    inside = "" if outcome.signalled or outcome.timed_out else "inside the case"
    where = inside if stuck[rank].running else "in the suite's set-up"
    death = failure_from_exit(dataclasses.replace(outcome, seconds=ending.in_case), where)
    if overflow := stuck[rank].overflow:
        death = replace(death, verdict=Verdict.FAILED, message=overflow)
    for case in crashed_cases:
        message = f"rank {rank}: {death.message}" if ranked else death.message
        # Another rank may have failed in it, and left this one waiting.
        reported = stuck[rank].partial_results.get(case, CaseAttempt(verdict=death.verdict))
        other = trace.ended[case].message if ranked and case in trace.ended else ""
        message = "\n".join(filter(None, [message, reported.message, other]))
        trace.ended[case] = replace(death, message=message, output=reported.output or death.output)
        trace.unsure.discard(case)


def _merged(ranks: dict[int, ResultMonitor]) -> dict[str, CaseAttempt]:
    """Merge the ranks' results. The worst wins, and a case passes only if every rank ended it."""
    merged = {}
    for case in {case: None for monitor in ranks.values() for case in monitor.ended}:
        reports = {rank: w.ended[case] for rank, w in ranks.items() if case in w.ended}
        worst = max(reports.values(), key=severity)
        if worst.verdict in FAILING or len(reports) == len(ranks):
            alike = {r: a.message for r, a in reports.items() if a.verdict is worst.verdict}
            message = "\n".join(f"rank {rank}: {text}" for rank, text in alike.items() if text)
            seconds = max(attempt.seconds for attempt in reports.values())
            output = next(iter(reports.values())).output
            merged[case] = replace(worst, seconds=seconds, message=message, output=output)
    return merged


def share_output(trace: TestProcessResults) -> None:
    """Give each failed case all of the output, since nothing in it marks where a case begins."""
    output_budget = OutputBudget()
    for case, attempt in trace.ended.items():
        if attempt.verdict is Verdict.FAILED or len(trace.ended) == 1:
            output = "\n".join(dict.fromkeys([attempt.output, trace.outcome.output])).strip()
            trace.ended[case] = output_budget.trim(replace(attempt, output=output))
