"""Puts together how a process ended and what its witnesses heard."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from harness.model.results import FAILING, Attempt, Verdict
from harness.system.process import Outcome
from harness.testing.launch import Ending
from harness.testing.timeline import Execution
from harness.testing.witness import Witness, severity

_REPORT = re.compile(
    r"^SUMMARY: \w+Sanitizer: .*|^.{0,500}: runtime error: .*|ERROR SUMMARY: [1-9].*", re.MULTILINE
)


def sanitizer_report(output: str) -> str:
    """The line that sums up a checker's findings, if the output has one."""
    found = _REPORT.findall(output)
    return next((line for line in found if "runtime error" in line), found[-1]) if found else ""


def ended_badly(outcome: Outcome, where: str = "", *, early: bool = True) -> Attempt:
    """The verdict that a process's end earns. An `early` exit is a crash, whatever its status."""
    if outcome.timed_out:
        verdict = Verdict.TIMED_OUT
    else:
        crashed = outcome.signalled or (early and outcome.code is not None)
        verdict = Verdict.CRASHED if crashed else Verdict.FAILED
    message = " ".join(filter(None, [outcome.ending, "" if outcome.code is None else where]))
    message = "\n".join(filter(None, [message, sanitizer_report(outcome.output)]))
    return Attempt(verdict=verdict, seconds=outcome.seconds, message=message, output=outcome.output)


@dataclass(kw_only=True)
class Trace:
    """What one process showed. A case that it was asked for, but that is not here, did not run."""

    ending: Ending
    ended: dict[str, Attempt] = field(default_factory=dict)
    unsure: set[str] = field(default_factory=set)
    unstarted: set[str] = field(default_factory=set)
    began: bool = False
    finished: bool = False
    garbled: bool = False
    silent: bool = False
    """It was followed as it ran whole, and its framework never began."""
    complaint: Attempt | None = None
    """The framework's word on a failure outside the cases."""
    problem: Attempt | None = None
    """A bad end that no case accounts for."""
    execution: Execution = field(init=False, compare=False, repr=False)
    """When it ran. Whoever started the process sets this."""

    @property
    def outcome(self) -> Outcome:
        return self.ending.outcome


def trace_of(ending: Ending, witnesses: Sequence[Witness], failure_code: int | None) -> Trace:
    """`failure_code` is the framework's exit status for a failed case; None if any may be."""
    heard = {rank: w for rank, w in enumerate(witnesses) if w.began or rank == ending.dead_rank}
    heard = heard or {0: witnesses[0]}
    outcome = ending.outcome
    trace = Trace(
        ending=ending,
        ended=_merged(heard) if witnesses[1:] else witnesses[0].ended,
        unsure=set().union(*(w.unsure for w in heard.values())),
        unstarted=set().union(*(w.unstarted for w in heard.values())),
        began=any(w.began for w in heard.values()),
        finished=all(w.finished for w in heard.values()),
        garbled=any(w.garbled for w in heard.values()),
    )
    if complaint := next((w.complaint for w in heard.values() if w.complaint), ""):
        trace.complaint = Attempt(verdict=Verdict.FAILED, message=complaint, output=outcome.output)
    if ending.abandoned:
        return trace
    if ending.exceeded_total:
        _blame_total_time(trace, heard, ranked=bool(witnesses[1:]))
    elif not trace.finished:
        _blame_death(trace, heard, ranked=bool(witnesses[1:]))
    elif not outcome.ok and not _is_explained(trace, failure_code):
        trace.problem = ended_badly(outcome, "after the last case", early=False)
    return trace


def _is_explained(trace: Trace, failure_code: int | None) -> bool:
    outcome = trace.outcome
    if outcome.timed_out or outcome.signalled or sanitizer_report(outcome.output):
        return False
    failed = trace.complaint or any(a.verdict in FAILING for a in trace.ended.values())
    return bool(failed) and failure_code in (None, outcome.code)


def _blame_total_time(trace: Trace, heard: dict[int, Witness], *, ranked: bool) -> None:
    """Fail the test for its TIMEOUT, or the case that took most of it. Any other runs again."""
    outcome = trace.outcome
    if not trace.finished and trace.ending.in_case > outcome.seconds / 2:
        _blame_death(trace, heard, ranked=ranked)
    else:
        message = (
            f"its cases together took more than its TIMEOUT of {trace.ending.exceeded_total:g} s"
        )
        trace.problem = replace(ended_badly(outcome), message=message)


def _blame_death(trace: Trace, heard: dict[int, Witness], *, ranked: bool) -> None:
    ending, outcome = trace.ending, trace.outcome
    stuck = {rank: witness for rank, witness in heard.items() if not witness.finished}
    # The others went on without the rank that is furthest behind, or wait for it.
    rank = min(stuck, key=lambda rank: stuck[rank].steps)
    if ending.dead_rank in stuck:
        rank = ending.dead_rank
    elif not outcome.timed_out and len({tuple(w.running) for w in stuck.values()}) > 1:
        trace.garbled = True
    if not (victims := stuck[rank].victims()):
        where = "outside any case" if trace.ended else "before the first case"
        where = f"{where}, on rank {rank}" if ranked and trace.began else where
        trace.problem = ended_badly(outcome, where, early=trace.began)
        return
    inside = "" if outcome.signalled or outcome.timed_out else "inside the case"
    where = inside if stuck[rank].running else "in the suite's set-up"
    death = ended_badly(dataclasses.replace(outcome, seconds=ending.in_case), where)
    if overflow := stuck[rank].overflow:
        death = replace(death, verdict=Verdict.FAILED, message=overflow)
    for case in victims:
        message = f"rank {rank}: {death.message}" if ranked else death.message
        # Another rank may have failed in it, and left this one waiting.
        said = stuck[rank].last_words.get(case, Attempt(verdict=death.verdict))
        other = trace.ended[case].message if ranked and case in trace.ended else ""
        trace.ended[case] = replace(
            death,
            message="\n".join(filter(None, [message, said.message, other])),
            output=said.output or death.output,
        )
        trace.unsure.discard(case)


def _merged(ranks: dict[int, Witness]) -> dict[str, Attempt]:
    """The worst verdict wins. A case has passed only once every rank has finished it."""
    merged = {}
    for case in {case: None for witness in ranks.values() for case in witness.ended}:
        reports = {rank: w.ended[case] for rank, w in ranks.items() if case in w.ended}
        worst = max(reports.values(), key=severity)
        if worst.verdict in FAILING or len(reports) == len(ranks):
            alike = {r: a.message for r, a in reports.items() if a.verdict is worst.verdict}
            merged[case] = Attempt(
                verdict=worst.verdict,
                seconds=max(attempt.seconds for attempt in reports.values()),
                message="\n".join(
                    f"rank {r}: {message}" for r, message in alike.items() if message
                ),
                output=next(iter(reports.values())).output,
            )
    return merged
