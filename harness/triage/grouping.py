"""Makes leads of a run's failures, and joins those that prove to have one cause.

It rather splits than joins at first: two faults may look alike, and only an experiment tells.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.model.findings import Kind
from harness.model.results import CaseResult, Run, Status, Verdict
from harness.report.causes import Fault, title_of
from harness.triage import signs
from harness.triage.lab.experiment import observed
from harness.triage.lab.jobs import Job
from harness.triage.lead import Facts, Lead
from harness.triage.symptoms import Broken, FailedCase, FailedJob, Files, name_of, wordings_of

EXAMPLES = 3
"""How many of a fault's cases stand for it."""
_MOST_WAYS = 6
_PLACE = re.compile(r"^(?:In file included from | +from )?(.+?)[:(](\d+)[:,)]", re.MULTILINE)


def facts_of(run: Run, faults: Sequence[Fault], files: Collection[str]) -> Facts:
    examples = (r for fault in faults for each in fault.cells.values() for r in each[:EXAMPLES])
    cases = {*map(_case, examples)}
    return Facts(
        run=run,
        results={cell.id: cell for cell in run.cells},
        seen={cell.id: observed(cell, Path(run.folder), cases) for cell in run.cells},
        files=Files(files),
    )


def leads_of(facts: Facts, faults: Sequence[Fault]) -> list[Lead]:
    by_job = {id for id, seen in facts.seen.items() if seen.jobs}
    leads = [*_of_jobs(facts)]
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


@dataclass(frozen=True)
class _Failure:
    cell: str
    job: Job
    marks: frozenset[object]
    """Failures that share one are of the same fault."""
    later: frozenset[object]
    """The places of its further errors, which may follow from the first or not."""


def _of_jobs(facts: Facts) -> Iterator[Lead]:
    failures = [
        _failure(id, job, facts.files) for id, seen in facts.seen.items() for job in seen.jobs
    ]
    groups: list[tuple[set[object], list[_Failure]]] = []
    for failure in sorted(failures, key=lambda each: each.job.output):
        alike = [group for group in groups if not group[0].isdisjoint(failure.marks)]
        groups = [group for group in groups if group[0].isdisjoint(failure.marks)]
        marks = {*failure.marks, *(mark for group in alike for mark in group[0])}
        groups.append((marks, [*(each for group in alike for each in group[1]), failure]))
    # One missing header, say, gives the same words in many files.
    by_words: dict[object, Lead] = {}
    for marks, group in groups:
        ids = {each.cell for each in failures if not marks.isdisjoint({*each.marks, *each.later})}
        lead = _job_lead(
            [id for id in facts.seen if id in ids], [e.job for e in group], facts.files
        )
        first = group[0].job
        key = tuple(lead.cells), first.crash or wordings_of(first)[0][1]
        if (earlier := by_words.setdefault(key, lead)) is not lead:
            earlier.symptoms += lead.symptoms
    yield from by_words.values()


def _failure(cell: str, job: Job, files: Files) -> _Failure:
    errors = job.diagnostics()
    if job.crash:
        # gcc names the place in itself, which tells one crash from another.
        return _Failure(
            cell,
            job,
            frozenset({("crash", job.output), *re.findall(r"in \w+, at \S+", job.crash)}),
            frozenset(),
        )
    places: list[object] = [*_own_places(errors[0].text, files)] if errors else []
    if errors and (file := files.own(errors[0].file)) and errors[0].line:
        # Its notes may lead to the place that another compiler gives. Its includers lead nowhere.
        notes = errors[0].text.partition(errors[0].message[:20])[2]
        places = [(file, errors[0].line), *_own_places(notes, files)[:2]]
    elif places:
        places = places[-1:]
    marks = places or [(job.source and job.output, wordings_of(job)[0][1])]
    later = ((files.own(each.file), each.line) for each in errors[1:])
    return _Failure(cell, job, frozenset(marks), frozenset(later))


def _own_places(text: str, files: Files) -> list[tuple[str, int]]:
    lines = "\n".join(
        line for line in text.splitlines() if " from " not in line[:24] and "included" not in line
    )
    return [(own, int(line)) for file, line in _PLACE.findall(lines) if (own := files.own(file))]


def _job_lead(cells: list[str], jobs: Sequence[Job], files: Files) -> Lead:
    job, firsts = jobs[0], [errors[0] for each in jobs if (errors := each.diagnostics())]
    symptom = FailedJob(
        outputs=frozenset(each.output for each in jobs),
        is_crash=bool(job.crash),
        wordings=frozenset(wordings_of(each)[0] for each in jobs),
        places=frozenset((name_of(each.file), each.line) for each in firsts if each.line),
    )
    title = job.crash or (firsts[0].message if firsts else job.text.rpartition("\n")[2])
    lead = Lead(symptoms=[symptom], cells=cells, title=title_of(title or job.output))
    lead.file = files.own(job.source) or job.source
    for first in firsts[:1]:
        own = files.own(first.file)
        if own and (own == lead.file or not job.crash):
            lead.file, lead.line = own, first.line
        elif not job.crash and (places := _own_places(first.text, files)):
            lead.file, lead.line = places[-1]
    return lead


def _of_cases(facts: Facts, fault: Fault) -> Iterator[Lead]:
    failed = {
        id: results
        for id, results in fault.cells.items()
        if not _was_not_built(facts, id, results[0])
    }
    firsts = {id: results[0] for id, results in failed.items()}
    is_bare = all(map(signs.is_bare, firsts.values()))
    kin = object()
    for sign, ids in _ways(firsts) if is_bare else [(None, [*firsts])]:
        families: dict[str | None, list[str]] = {}
        for id in ids:
            families.setdefault(facts.family(id) if is_bare else None, []).append(id)
        for cells in families.values():
            results = [
                *{(r.binary, r.case): r for id in cells for r in failed[id][:EXAMPLES]}.values()
            ]
            symptoms = dict.fromkeys(FailedCase.of(firsts[id], sign) for id in cells)
            title = f"{fault.title}: {sign}" if sign else fault.title
            if results[0].case and results[0].case not in title:
                title = f"{results[0].case}{' and others' * bool(results[1:])}: {title}"
            lead = Lead(symptoms=[*symptoms], cells=cells, title=title_of(title), kin=kin)
            lead.results = results[:EXAMPLES]
            yield lead


def _was_not_built(facts: Facts, id: str, result: CaseResult) -> bool:
    is_broken = facts.results[id].status is Status.BUILD_FAILED
    return is_broken and result.verdict is Verdict.FAILED and not result.seconds


def _ways(results: dict[str, CaseResult]) -> list[tuple[str | None, list[str]]]:
    """In which a program with no framework fails: each with its complaint, and its cells."""
    cells: dict[str, list[str]] = {}
    for id, result in results.items():
        for complaint in signs.complaints(result):
            cells.setdefault(complaint, []).append(id)
    firsts = {tuple(ids): complaint for complaint, ids in reversed(cells.items())}
    ways: list[tuple[str | None, list[str]]] = [
        (complaint, [*ids])
        for ids, complaint in reversed(firsts.items())
        # A line that sums up is in the cells of all the others together.
        if {id for other in firsts if {*other} < {*ids} for id in other} != {*ids}
    ]
    quiet: dict[str, list[str]] = {}
    for id, result in results.items():
        if not signs.complaints(result):
            quiet.setdefault(signs.last_lines(result), []).append(id)
    ways += [(None, ids) for ids in quiet.values()]
    return ways if len(ways) <= _MOST_WAYS else [(None, [*results])]


def joined(leads: Sequence[Lead], order: Sequence[str]) -> list[Lead]:
    """`order` has the run's cells."""
    kept: list[Lead] = []
    # The one of which most is known speaks for those that join it.
    for lead in sorted(
        leads, key=lambda each: (not each.kind, not each.isolation, not each.example)
    ):
        if not (host := next((each for each in kept if _are_one(each, lead)), None)):
            kept.append(lead)
            continue
        if lead.isolation and lead.example != host.example:
            host.evidence += [line for line in lead.evidence[-1:] if line not in host.evidence]
        host.cells = [id for id in order if id in {*host.cells, *lead.cells}]
        host.symptoms += [each for each in lead.symptoms if each not in host.symptoms]
        host.results += [
            each for each in lead.results if _case(each) not in map(_case, host.results)
        ]
        host.cases = tuple(dict.fromkeys([*host.cases, *lead.cases]))
    return [lead for lead in leads if lead in kept]


def _are_one(one: Lead, other: Lead) -> bool:
    if one.stage != other.stage:
        return False
    same_cells = {*one.cells} == {*other.cells}
    if one.commit and other.commit:
        return one.commit == other.commit and (same_cells or one.kin == other.kin is not None)
    if one.stage != "test":
        return False
    same_cases = not {*map(_case, one.results)}.isdisjoint(map(_case, other.results))
    if Kind.FLAKY in (one.kind, other.kind):
        return one.kind is other.kind and same_cases
    if one.file and other.file:
        same_line = one.line == other.line is not None
        return one.file == other.file and (same_cells or same_cases or same_line)
    return one.kin == other.kin


def _case(result: CaseResult) -> tuple[str, str | None]:
    return result.binary, result.case
