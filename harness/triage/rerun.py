"""Reproduces a failure, and rules out flakiness, before anything is blamed for it."""

import math
from collections.abc import Sequence

from harness.model.findings import Kind
from harness.model.matrix import Cell
from harness.model.results import Verdict, counted
from harness.report.text import case_name
from harness.triage.lab.experiment import SHORTEST_LIMIT, Observation, case_of
from harness.triage.lead import Inquiry, Lead
from harness.triage.symptoms import Answer, FailedJob

_CELLS_TRIED = 3
_FEWEST_RERUNS, _MOST_RERUNS = 2, 10
_SECONDS_OF_RERUNS = 20
# A case may take this many times as long when it is unoptimised and under a sanitizer.
_SLOWER = 30
# A case that timed out gets one run with this many times its limit, but at most these seconds more.
_LONGER, _MORE_SECONDS = 10, 20


def share_cases(inquiry: Inquiry, leads: Sequence[Lead]) -> None:
    """Give all failures the same cases and timeout, so that one experiment serves them all.

    A failure that hangs keeps its own cases, because it would slow every experiment down.
    """
    timeout = inquiry.setting.timeout
    hangs = [lead for lead in leads if any(r.verdict is Verdict.TIMED_OUT for r in lead.results)]
    others = [lead for lead in leads if lead.results and lead not in hangs]
    for group in (others, *([hang] for hang in hangs)):
        cases = {case_of(result): None for lead in group for result in lead.results}
        results = filter(None, (s.result(case) for s in inquiry.seen.values() for case in cases))
        times = [r.seconds for r in results if r.seconds and r.verdict is not Verdict.TIMED_OUT]
        limit = max(SHORTEST_LIMIT, math.ceil(_SLOWER * max(times, default=timeout)))
        for lead in group:
            lead.cases, lead.timeout = tuple(cases), min(limit, timeout)


def confirm(inquiry: Inquiry, lead: Lead) -> None:
    """Try to reproduce the failure on this host, and record whether it is reliable or flaky."""
    cells = inquiry.red_cells(lead)
    if not cells or (lead.stage == "test" and not lead.results):
        lead.kind = Kind.UNKNOWN
        why = "it has no case to run" if cells else "none of its cells is in the matrix now"
        return inquiry.note(lead, f"The failure was not rerun, because {why}.")
    if lead.results and all(result.verdict is Verdict.FLAKY for result in lead.results):
        lead.kind = Kind.FLAKY
        return inquiry.note(lead, "The case failed and then passed within the run.")
    # A plain CPU cell is the quickest, and allows the most kinds of experiment.
    cells.sort(key=lambda cell: (cell.backend_kind != "cpu", cell.value("sanitizer") != "none"))
    others: list[tuple[Cell, Observation]] = []
    for cell in cells[:_CELLS_TRIED]:
        seen = _first_try(inquiry, lead, cell)
        if lead.judge(seen) is Answer.BAD and not _has_passed(lead, others):
            return _check_reproduced(inquiry, lead, cell, seen)
        others.append((cell, seen))
    return _explain_not_reproduced(inquiry, lead, others)


def _has_passed(lead: Lead, others: Sequence[tuple[Cell, Observation]]) -> bool:
    return any(lead.judge(seen) is Answer.GOOD for _, seen in others)


def _first_try(inquiry: Inquiry, lead: Lead, cell: Cell) -> Observation:
    """Run the failing cases in a cell. If they pass alone, try them with the tests around them."""
    seen = inquiry.lab.observe(lead.experiment(cell))
    binaries = (b for r in lead.results for b in r.fails_after or [r.binary] * bool(r.case))
    whole = tuple((binary, None) for binary in dict.fromkeys(binaries))
    if lead.judge(seen) is Answer.GOOD and whole:
        wider = (*lead.cases, *whole)
        answers = (inquiry.ask(lead, cell, cases=wider, timeout=0, take=n) for n in range(3))
        if all(answer is Answer.BAD for answer in answers):
            lead.cases, lead.timeout = wider, 0
            others = "the tests before it" if whole[1:] else "the other cases of its binary"
            inquiry.note(lead, f"The case fails only when {others} run too.")
            return inquiry.lab.observe(lead.experiment(cell))
    return seen


def _check_reproduced(inquiry: Inquiry, lead: Lead, cell: Cell, seen: Observation) -> None:
    """Record the cell in which the failure reproduced, and check that it does so reliably."""
    lead.seen_again = cell
    symptoms = [each for each in lead.symptoms if isinstance(each, FailedJob)]
    lead.job = next((job for job in seen.jobs if any(s.shown_by(job) for s in symptoms)), None)
    if lead.stage != "test":
        return inquiry.note(lead, f"{cell.id} fails in the same way when it is built again.")
    if lead.results[0].verdict is Verdict.UNEXPECTED_PASS:
        lead.kind = Kind.UNKNOWN
        return inquiry.note(lead, "The case passes again, though a rule expects it to fail.")
    if lead.results[0].verdict is Verdict.TIMED_OUT and (needs := _seconds_to_pass(inquiry, lead)):
        lead.kind, lead.seen_again = Kind.UNKNOWN, None
        lead.explanation = f"{case_name(lead.results[0])} takes longer than its limit"
        return inquiry.note(lead, f"The case does not hang: given time, it passes in {needs:.1f} s.")
    return inquiry.note(lead, _rule_out_chance(inquiry, lead))


def _rule_out_chance(inquiry: Inquiry, lead: Lead) -> str:
    """Rerun the cases in a failing cell and in a passing cell. Return the evidence."""
    cell = lead.example
    seconds = sum(result.seconds for result in inquiry.seen[cell.id].results if result.is_red)
    times = max(_FEWEST_RERUNS, min(_MOST_RERUNS, int(_SECONDS_OF_RERUNS / (1 + seconds))))
    for take in range(1, times):
        if (answer := inquiry.ask(lead, cell, take=take)) is Answer.GOOD:
            lead.kind = Kind.FLAKY
            return f"In {cell.id} the case failed {counted(take, 'time')}, and then passed."
        if answer is not Answer.BAD:
            times = take
            break
    lead.repeats = max(1, times // 2)
    good = next(inquiry.neighbours(lead, cell), None)
    if good and inquiry.ever_fails(lead, good, range(lead.repeats)):
        lead.kind = Kind.FLAKY
        return f"The case passed in {good.id} during the run, and fails there now."
    return f"The case failed in {times} of {times} reruns in {cell.id}."


def _seconds_to_pass(inquiry: Inquiry, lead: Lead) -> float | None:
    """Return how long a timed-out case takes to pass with a longer limit, or None.

    A case that is quick wherever it passes is taken to hang, and is not given more time.
    """
    if lead.timeout < inquiry.setting.timeout:
        return None
    longer = min(lead.timeout * _LONGER, lead.timeout + _MORE_SECONDS)
    seen = inquiry.lab.observe(lead.experiment(lead.example, timeout=longer))
    return sum(each.seconds for each in seen.results) if lead.judge(seen) is Answer.GOOD else None


def _explain_not_reproduced(
    inquiry: Inquiry, lead: Lead, tried: Sequence[tuple[Cell, Observation]]
) -> None:
    """Record why a failure did not reproduce. It is flaky only if nothing has changed."""
    lead.kind = Kind.UNKNOWN
    cell, seen = next((each for each in tried if lead.judge(each[1]) is Answer.GOOD), tried[0])
    if lead.judge(seen) is not Answer.GOOD:
        why = f"{cell.id} is {seen.status}" + (f": {seen.reason}" if seen.reason else "")
        return inquiry.note(lead, f"The failure could not be reproduced. On this host, {why}")
    then, now = inquiry.seen[cell.id].toolchain, seen.toolchain
    takes = range(1, _MOST_RERUNS) if lead.stage == "test" else ()
    if inquiry.setting.has_changed:
        why = "the sources have changed since the run"
    elif then and now and (then.version, then.cuda) != (now.version, now.cuda):
        why = f"that is with {now.compiler} {now.version}, and the run had {then.version}"
    elif cell.id not in inquiry.setting.built_here and not inquiry.ever_fails(lead, cell, takes):
        why = "the run was made on another machine, or its work directory is gone"
    else:
        lead.kind = Kind.FLAKY
        return inquiry.note(lead, f"{cell.id} passes when it is run again, with nothing changed.")
    return inquiry.note(lead, f"{cell.id} passes when it is run again, but {why}.")
