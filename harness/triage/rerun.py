"""Sees a failure again before anything is blamed for it."""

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
_FEWEST, _MOST = 2, 10
_SECONDS_OF_RERUNS = 20
# Unoptimised and under a sanitizer, a case may well take this many times as long.
_SLOWER = 30
# A case that timed out gets one run with this many times as long, or these seconds more.
_LONGER, _MORE_SECONDS = 10, 20


def share_cases(inquiry: Inquiry, leads: Sequence[Lead]) -> None:
    """An experiment that runs the cases of every lead serves them all. Hangs cost too much."""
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
    cells = inquiry.red_cells(lead)
    if not cells or (lead.stage == "test" and not lead.results):
        lead.kind = Kind.UNKNOWN
        why = "it has no case to run" if cells else "the matrix has none of its cells"
        return inquiry.note(lead, f"It was not tried again, since {why}.")
    if lead.results and all(result.verdict is Verdict.FLAKY for result in lead.results):
        lead.kind = Kind.FLAKY
        return inquiry.note(lead, "It failed and then passed within the run.")
    # The plainest cell is the quickest, and the one in which most can be tried.
    cells.sort(key=lambda cell: (cell.backend_kind != "cpu", cell.value("sanitizer") != "none"))
    others: list[tuple[Cell, Observation]] = []
    for cell in cells[:_CELLS_TRIED]:
        seen = _first_try(inquiry, lead, cell)
        if lead.judge(seen) is Answer.BAD and not _has_passed(lead, others):
            return _repeat(inquiry, lead, cell, seen)
        others.append((cell, seen))
    return _explain_absence(inquiry, lead, others)


def _has_passed(lead: Lead, others: Sequence[tuple[Cell, Observation]]) -> bool:
    return any(lead.judge(seen) is Answer.GOOD for _, seen in others)


def _first_try(inquiry: Inquiry, lead: Lead, cell: Cell) -> Observation:
    seen = inquiry.lab.observe(lead.experiment(cell))
    binaries = (b for r in lead.results for b in r.fails_after or [r.binary] * bool(r.case))
    whole = tuple((binary, None) for binary in dict.fromkeys(binaries))
    if lead.judge(seen) is Answer.GOOD and whole:
        wider = (*lead.cases, *whole)
        answers = (inquiry.ask(lead, cell, cases=wider, timeout=0, take=n) for n in range(3))
        if all(answer is Answer.BAD for answer in answers):
            lead.cases, lead.timeout = wider, 0
            others = "the tests before it" if whole[1:] else "the other cases of its binary"
            inquiry.note(lead, f"It fails only when {others} run too.")
            return inquiry.lab.observe(lead.experiment(cell))
    return seen


def _repeat(inquiry: Inquiry, lead: Lead, cell: Cell, seen: Observation) -> None:
    lead.seen_again = cell
    symptoms = [each for each in lead.symptoms if isinstance(each, FailedJob)]
    lead.job = next((job for job in seen.jobs if any(s.shown_by(job) for s in symptoms)), None)
    if lead.stage != "test":
        return inquiry.note(lead, f"It fails in the same way when {cell.id} is built again.")
    if lead.results[0].verdict is Verdict.UNEXPECTED_PASS:
        lead.kind = Kind.UNKNOWN
        return inquiry.note(lead, "It passes again, though a rule calls it a known failure.")
    if lead.results[0].verdict is Verdict.TIMED_OUT and (needs := _time_it_needs(inquiry, lead)):
        lead.kind, lead.seen_again = Kind.UNKNOWN, None
        lead.explanation = f"{case_name(lead.results[0])} takes longer than its limit"
        return inquiry.note(lead, f"It does not hang: given more time, it passes in {needs:.1f} s.")
    return inquiry.note(lead, _rule_out_chance(inquiry, lead))


def _rule_out_chance(inquiry: Inquiry, lead: Lead) -> str:
    """Reruns it where it fails, and where it passes. Returns the evidence."""
    cell = lead.example
    seconds = sum(result.seconds for result in inquiry.seen[cell.id].results if result.is_red)
    times = max(_FEWEST, min(_MOST, int(_SECONDS_OF_RERUNS / (1 + seconds))))
    for take in range(1, times):
        if (answer := inquiry.ask(lead, cell, take=take)) is Answer.GOOD:
            lead.kind = Kind.FLAKY
            return f"In {cell.id} it failed {counted(take, 'time')}, and then passed."
        if answer is not Answer.BAD:
            times = take
            break
    lead.repeats = max(1, times // 2)
    good = next(inquiry.neighbours(lead, cell), None)
    if good and inquiry.ever_fails(lead, good, range(lead.repeats)):
        lead.kind = Kind.FLAKY
        return f"It passed in {good.id} during the run, and fails there now."
    return f"It failed in {times} of {times} reruns in {cell.id}."


def _time_it_needs(inquiry: Inquiry, lead: Lead) -> float | None:
    """If it is only slow. That is not tried if it is quick wherever it passes."""
    if lead.timeout < inquiry.setting.timeout:
        return None
    longer = min(lead.timeout * _LONGER, lead.timeout + _MORE_SECONDS)
    seen = inquiry.lab.observe(lead.experiment(lead.example, timeout=longer))
    return sum(each.seconds for each in seen.results) if lead.judge(seen) is Answer.GOOD else None


def _explain_absence(
    inquiry: Inquiry, lead: Lead, tried: Sequence[tuple[Cell, Observation]]
) -> None:
    lead.kind = Kind.UNKNOWN
    cell, seen = next((each for each in tried if lead.judge(each[1]) is Answer.GOOD), tried[0])
    if lead.judge(seen) is not Answer.GOOD:
        why = f"it is {seen.status}" + (f": {seen.reason}" if seen.reason else "")
        return inquiry.note(
            lead, f"It could not be seen again. Here {cell.id} ends otherwise; {why}"
        )
    then, now = inquiry.seen[cell.id].toolchain, seen.toolchain
    takes = range(1, _MOST) if lead.stage == "test" else ()
    if inquiry.setting.has_changed:
        why = "the sources have changed since the run"
    elif then and now and (then.version, then.cuda) != (now.version, now.cuda):
        why = f"that is with {now.compiler} {now.version}, and the run had {then.version}"
    elif cell.id not in inquiry.setting.built_here and not inquiry.ever_fails(lead, cell, takes):
        why = "the run was made on another machine, or in a work folder that has gone"
    else:
        lead.kind = Kind.FLAKY
        return inquiry.note(lead, f"It passes when {cell.id} is run again, with nothing changed.")
    return inquiry.note(lead, f"It passes when {cell.id} is run again, but {why}.")
