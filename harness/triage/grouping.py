"""Makes leads of a run's failures.

It rather splits than joins: two faults may look alike, and only an experiment tells.
"""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from harness.model.results import CaseResult, Run
from harness.report.causes import Fault, title_of
from harness.report.text import case_name
from harness.triage import signs
from harness.triage.job_leads import of_jobs
from harness.triage.lab.experiment import case_of, observed
from harness.triage.lead import Facts, Lead
from harness.triage.symptoms import Broken, FailedCase, Files, was_not_built

_EXAMPLES = 3
"""How many of a fault's cases stand for it."""
_MOST_WAYS = 6


def facts_of(run: Run, faults: Sequence[Fault], files: Collection[str]) -> Facts:
    examples = (r for fault in faults for each in fault.cells.values() for r in each[:_EXAMPLES])
    cases = {*map(case_of, examples)}
    return Facts(
        run=run,
        results={cell.id: cell for cell in run.cells},
        seen={cell.id: observed(cell, Path(run.folder), cases) for cell in run.cells},
        files=Files(files),
    )


def leads_of(facts: Facts, faults: Sequence[Fault]) -> list[Lead]:
    by_job = {id for id, seen in facts.seen.items() if seen.jobs}
    leads = [*of_jobs(facts)]
    for fault in faults:
        if any(fault.cells.values()):
            leads += _of_cases(facts, fault)
        elif cells := [id for id in fault.cells if id not in by_job]:
            reasons = dict.fromkeys(facts.results[id].reason or "" for id in cells)
            symptoms = [Broken(stage=fault.stage, reason=reason) for reason in reasons]
            lead = Lead(symptoms=[*symptoms], cells=cells, title=fault.title)
            lead.file, lead.line = fault.file, fault.line
            leads.append(lead)
    return leads


def _of_cases(facts: Facts, fault: Fault) -> Iterator[Lead]:
    failed = {
        id: results
        for id, results in fault.cells.items()
        if not was_not_built(facts.seen[id], results[0])
    }
    firsts = {id: results[0] for id, results in failed.items()}
    is_bare = all(map(signs.is_bare, firsts.values()))
    kin = object()
    for sign, ids in _ways(firsts) if is_bare else [(None, [*firsts])]:
        families: dict[str | None, list[str]] = {}
        for id in ids:
            families.setdefault(facts.family(id) if is_bare else None, []).append(id)
        for cells in families.values():
            results = [*{case_of(r): r for id in cells for r in failed[id][:_EXAMPLES]}.values()]
            symptoms = dict.fromkeys(FailedCase.of(firsts[id], sign) for id in cells)
            yield Lead(
                symptoms=[*symptoms],
                cells=cells,
                title=_title(fault, sign, results),
                results=results[:_EXAMPLES],
                names=[*{case_name(r): None for id in cells for r in failed[id]}],
                kin=kin,
            )


def _title(fault: Fault, sign: str | None, results: Sequence[CaseResult]) -> str:
    title = f"{fault.title}: {sign}" if sign and "Sanitizer" not in sign else fault.title
    if (case := results[0].case) and case not in title:
        title = f"{case} and others: {title}" if results[1:] else f"{case}: {title}"
    return title_of(title)


def _ways(results: dict[str, CaseResult]) -> list[tuple[str | None, list[str]]]:
    """In which a program with no framework fails: each with its complaint, and its cells."""
    cells: dict[str, list[str]] = {}
    for id, result in results.items():
        for complaint in signs.complaints(result):
            cells.setdefault(complaint, []).append(id)
    ways: list[tuple[str | None, list[str]]] = [
        (complaint, ids)
        for complaint, ids in cells.items()
        # A line that sums up is in the cells of all the others together.
        if {id for other in cells.values() if {*other} < {*ids} for id in other} != {*ids}
    ]
    if len(ways) > _MOST_WAYS:
        ways = [*{tuple(ids): (complaint, ids) for complaint, ids in reversed(ways)}.values()]
    quiet: dict[str, list[str]] = {}
    for id, result in results.items():
        if not signs.complaints(result):
            quiet.setdefault(signs.last_lines(result), []).append(id)
    ways += [(None, ids) for ids in quiet.values()]
    return ways if len(ways) <= _MOST_WAYS else [(None, [*results])]
