"""Reproduces a failure, and rules out flakiness, before anything is blamed for it."""

import math
from collections.abc import Sequence

from harness.model.findings import FindingKind
from harness.model.matrix import Cell
from harness.model.results import Verdict, counted
from harness.report import case_name
from harness.triage.bisect.search import BAD, GOOD
from harness.triage.confirm import STEADY_TURNS, confirm_pass
from harness.triage.experiments.experiment import SHORTEST_TIMEOUT, ExperimentResult, case_of
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.matchers import BuildErrorMatcher

_Tried = list[tuple[Cell, ExperimentResult]]
"""Each pair is a cell that was rerun, and its result."""

_CELLS_TRIED = 3
_FEWEST_RERUNS, _MOST_RERUNS = 2, 10
_SECONDS_OF_RERUNS = 20
# A case may take this many times as long when it is unoptimised and under a sanitizer.
_SLOWER = 30
# A case that timed out gets one run with this many times its limit, but at most these seconds more.
_LONGER, _MORE_SECONDS = 10, 20


def share_cases(triage: TriageContext, failures: Sequence[TriagedFailure]) -> None:
    """Give all failures the same cases and timeout, so that one experiment serves them all.

    A failure that hangs keeps its own cases, because it would slow every experiment down.
    """
    timeout = triage.original.timeout
    hangs = [f for f in failures if any(r.verdict is Verdict.TIMED_OUT for r in f.results)]
    others = [failure for failure in failures if failure.results and failure not in hangs]
    for group in (others, *([hang] for hang in hangs)):
        cases = {case_of(result): None for failure in group for result in failure.results}
        results = filter(None, (s.result(case) for s in triage.seen.values() for case in cases))
        times = [r.seconds for r in results if r.seconds and r.verdict is not Verdict.TIMED_OUT]
        limit = max(SHORTEST_TIMEOUT, math.ceil(_SLOWER * max(times, default=timeout)))
        for failure in group:
            failure.cases, failure.timeout = tuple(cases), min(limit, timeout)


def reproduce_failure(triage: TriageContext, failure: TriagedFailure) -> None:
    """Try to reproduce the failure on this host, and record whether it is reliable or flaky."""
    cells = triage.red_cells(failure)
    if not cells or (failure.stage == "test" and not failure.results):
        failure.kind = FindingKind.UNKNOWN
        why = "it has no case to run" if cells else "none of its cells is in the matrix now"
        return triage.note(failure, f"The failure was not rerun, because {why}.")
    # A plain CPU cell is the quickest, and allows the most kinds of experiment.
    cells.sort(key=lambda cell: (cell.backend_kind != "cpu", cell.value("sanitizer") != "none"))
    if failure.results and all(result.verdict is Verdict.FLAKY for result in failure.results):
        failure.mark_flaky(cells[0])
        return triage.note(failure, "The case failed and then passed within the run.")
    tried: _Tried = []
    for cell in cells[:_CELLS_TRIED]:
        seen = _first_try(triage, failure, cell)
        if _is_flaky_in(seen, failure):
            failure.mark_flaky(cell)
            return triage.note(failure, f"Run again, the case both fails and passes in {cell.id}.")
        if failure.judge(seen) is BAD and all(failure.judge(s) is not GOOD for _, s in tried):
            failure.reproduced_in = cell
            return _confirm(triage, failure, seen)
        tried.append((cell, seen))
    return _explain_not_reproduced(triage, failure, tried)


def _is_flaky_in(seen: ExperimentResult, failure: TriagedFailure) -> bool:
    """Return whether one of the failure's cases failed, and passed when that was rechecked."""
    results = (seen.result(case_of(result)) for result in failure.results)
    return any(each and each.forbidden for each in results)


def _first_try(triage: TriageContext, failure: TriagedFailure, cell: Cell) -> ExperimentResult:
    """Run the failing cases in a cell. If they pass alone, try them with the tests around them."""
    seen = triage.runner.observe(failure.experiment(cell))
    binaries = (b for r in failure.results for b in r.fails_after or [r.binary] * bool(r.case))
    whole = tuple((binary, None) for binary in dict.fromkeys(binaries))
    if failure.judge(seen) is GOOD and whole:
        wider = (*failure.cases, *whole)
        answers = (triage.ask(failure, cell, cases=wider, timeout=0, take=n) for n in range(3))
        if all(answer is BAD for answer in answers):
            failure.cases, failure.timeout = wider, 0
            others = "the tests before it" if whole[1:] else "the other cases of its binary"
            triage.note(failure, f"The case fails only when {others} run too.")
            return triage.runner.observe(failure.experiment(cell))
    return seen


def _confirm(triage: TriageContext, failure: TriagedFailure, seen: ExperimentResult) -> None:
    """Check that a failure which has reproduced once, with this result, does so reliably."""
    cell = failure.example
    matchers = [each for each in failure.matchers if isinstance(each, BuildErrorMatcher)]
    failure.step = next((s for s in seen.jobs if any(m.shown_by(s) for m in matchers)), None)
    if failure.stage != "test":
        return triage.note(failure, f"{cell.id} fails in the same way when it is built again.")
    if (verdict := failure.results[0].verdict) is Verdict.UNEXPECTED_PASS:
        failure.kind = FindingKind.UNKNOWN
        return triage.note(failure, "The case passes again, though a rule expects it to fail.")
    if verdict is Verdict.TIMED_OUT and (needs := _seconds_to_pass(triage, failure)):
        failure.kind, failure.reproduced_in = FindingKind.UNKNOWN, None
        failure.explanation = f"{case_name(failure.results[0])} takes longer than its limit"
        return triage.note(failure, f"The case does not hang: it needs {needs:.1f} s to pass.")
    evidence = _rule_out_chance(triage, failure)
    return triage.note(failure, evidence) if evidence else None


def _rule_out_chance(triage: TriageContext, failure: TriagedFailure) -> str | None:
    """Rerun the cases in a failing cell and in a passing cell. Return the evidence to add."""
    cell = failure.example
    seconds = sum(result.seconds for result in triage.seen[cell.id].results if result.is_red)
    times = max(_FEWEST_RERUNS, min(_MOST_RERUNS, int(_SECONDS_OF_RERUNS / (1 + seconds))))
    good = next(triage.neighbours(failure, cell), None)
    # A slow case is confirmed only after the other steps, so that it does not use up their time.
    turns = STEADY_TURNS if good and times > STEADY_TURNS else 0
    for take in range(1, times - turns):
        seen = triage.runner.observe(failure.experiment(cell, take=take))
        if (answer := failure.judge(seen)) is GOOD or _is_flaky_in(seen, failure):
            failure.mark_flaky(cell)
            return f"In {cell.id} the case failed {counted(take, 'time')}, and then passed."
        if answer is not BAD:
            times, turns = take, 0
            break
    failure.repeats = max(1, times // 2)
    if good and turns:
        if confirm_pass(triage, failure, failure.experiment(good), good.id) is not GOOD:
            return None
    elif good and triage.ever_fails(failure, good, range(failure.repeats)):
        failure.mark_flaky(cell)
        return f"The case passed in {good.id} during the run, and fails there now."
    return f"The case failed in {times} of {times} reruns in {cell.id}."


def _seconds_to_pass(triage: TriageContext, failure: TriagedFailure) -> float | None:
    """Return how long a timed-out case takes to pass with a longer limit, or None.

    A case that is quick wherever it passes is taken to hang, and is not given more time.
    """
    if failure.timeout < triage.original.timeout:
        return None
    longer = min(failure.timeout * _LONGER, failure.timeout + _MORE_SECONDS)
    seen = triage.runner.observe(failure.experiment(failure.example, timeout=longer))
    return sum(r.seconds for r in seen.results) if failure.judge(seen) is GOOD else None


def _explain_not_reproduced(triage: TriageContext, failure: TriagedFailure, tried: _Tried) -> None:
    """Record why a failure did not reproduce. It is flaky only if nothing has changed."""
    failure.kind = FindingKind.UNKNOWN
    cell, seen = next((each for each in tried if failure.judge(each[1]) is GOOD), tried[0])
    if failure.judge(seen) is not GOOD:
        why = f"{cell.id} is {seen.status}" + (f": {seen.reason}" if seen.reason else "")
        return triage.note(failure, f"The failure could not be reproduced. On this host, {why}")
    then, now = triage.seen[cell.id].toolchain, seen.toolchain
    takes = range(1, _MOST_RERUNS) if failure.stage == "test" else range(0)
    if triage.original.has_changed:
        why = "the sources have changed since the run"
    elif then and now and (then.version, then.cuda) != (now.version, now.cuda):
        why = f"that is with {now.compiler} {now.version}, and the run had {then.version}"
    elif cell.id not in triage.original.built_here and not triage.ever_fails(failure, cell, takes):
        why = "the run was made on another machine, or its work directory is gone"
    else:
        failure.mark_flaky(cell)
        return triage.note(failure, f"{cell.id} passes when it is run again, with nothing changed.")
    return triage.note(failure, f"{cell.id} passes when it is run again, but {why}.")
