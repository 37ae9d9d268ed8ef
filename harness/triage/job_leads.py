"""Makes leads of the jobs that failed in a run's builds."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.model.results import Diagnostic, first_few
from harness.report.causes import title_of
from harness.triage.lab.jobs import Job
from harness.triage.lead import Facts, Lead
from harness.triage.symptoms import FailedJob, Files, name_of, wording_of, wordings_of

_PLACE = re.compile(r"^(?!In file included from | +from )(.+?)[:(](\d+)[:,)]", re.MULTILINE)
_MOST_SYMBOLS = 20
# Such as a missing header or member. A missing semicolon has the same words wherever it is.
_NAMES_SOMETHING = re.compile(r"""(?!expected).*(['"‘`]-*\w|No such file)""")  # noqa: RUF001


@dataclass(frozen=True)
class _Failure:
    cell: str
    job: Job
    error: Diagnostic | None
    marks: frozenset[object]
    """Failures that share one are of the same fault."""
    later: frozenset[object] = frozenset()
    """The places of its job's further errors, which may follow from the first or not."""

    @property
    def wording(self) -> tuple[str, str]:
        return wording_of(self.error) if self.error else wordings_of(self.job)[0]

    @property
    def likeness(self) -> object:
        """What it has in common with the same fault at other places."""
        if self.job.crash or not self.job.source:
            return self.job.crash or "link"
        is_specific = self.error and _NAMES_SOMETHING.match(self.error.message)
        return self.wording[1] if is_specific else self.marks


def of_jobs(facts: Facts) -> Iterator[Lead]:
    jobs = ((id, job) for id, seen in facts.seen.items() for job in seen.jobs)
    failures = [each for id, job in jobs for each in _failures(id, job, facts.files)]
    alike: dict[tuple[tuple[str, ...], object], list[list[_Failure]]] = {}
    for marks, group in _groups(failures):
        ids = {each.cell for each in failures if not marks.isdisjoint({*each.marks, *each.later})}
        cells = tuple(id for id in facts.seen if id in ids)
        alike.setdefault((cells, group[0].likeness), []).append(group)
    return (_lead([*cells], groups, facts.files) for (cells, _), groups in alike.items())


def _groups(failures: Sequence[_Failure]) -> list[tuple[set[object], list[_Failure]]]:
    groups: list[tuple[set[object], list[_Failure]]] = []
    for failure in sorted(failures, key=lambda each: each.job.output):
        alike = [group for group in groups if not group[0].isdisjoint(failure.marks)]
        groups = [group for group in groups if group[0].isdisjoint(failure.marks)]
        marks = {*failure.marks, *(mark for group in alike for mark in group[0])}
        groups.append((marks, [*(each for group in alike for each in group[1]), failure]))
    return sorted(groups, key=lambda group: group[1][0].job.output)


def _failures(cell: str, job: Job, files: Files) -> Iterator[_Failure]:
    errors = job.diagnostics()
    if job.crash:
        # gcc names the place in itself, which tells one crash from another.
        marks = {("crash", job.output), *re.findall(r"in \w+, at \S+", job.crash)}
        yield _Failure(cell, job, next(iter(errors), None), frozenset(marks))
    elif not errors:
        yield _Failure(cell, job, None, frozenset({wordings_of(job)[0]}))
    else:
        later = frozenset((files.own(each.file), each.line) for each in errors if each.line)
        for error in _heads(job, errors):
            marks = {*_places(error, files)} or {(job.source and job.output, wording_of(error)[1])}
            yield _Failure(cell, job, error, frozenset(marks), later)


def _heads(job: Job, errors: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Those that cannot follow from another: each symbol, or the first warning and true error."""
    if not job.source:
        symbols = {each.message: each for each in errors if "undefined" in each.message}
        return [*symbols.values()][:_MOST_SYMBOLS] or [errors[0]]
    firsts = {each.is_promoted: each for each in reversed(errors)}
    return [each for each in errors if each in firsts.values()]


def _places(error: Diagnostic, files: Files) -> list[tuple[str, int]]:
    """In the project, its own first. Its notes may lead to the one that another compiler gives."""
    if (file := files.own(error.file)) and error.line:
        notes = error.text.partition(error.message[:20])[2]
        return [(file, error.line), *_own_places(notes, files)[:2]]
    return _own_places(error.text, files)[-1:]


def _own_places(text: str, files: Files) -> list[tuple[str, int]]:
    return [(own, int(line)) for file, line in _PLACE.findall(text) if (own := files.own(file))]


def _lead(cells: list[str], groups: Sequence[Sequence[_Failure]], files: Files) -> Lead:
    job, error = groups[0][0].job, groups[0][0].error
    title = job.crash or (error.message if error else job.text.rpartition("\n")[2])
    lead = Lead(symptoms=[*map(_symptom, groups)], cells=cells, title=title_of(title or job.output))
    lead.file = job.source and files.name(job.source)
    if error and (places := _places(error, files)):
        if not job.crash or places[0][0] == lead.file:
            lead.file, lead.line = places[0]
    elif error and not job.source:
        lead.file = files.own(error.file)
    sources = {files.name(each.job.source): None for g in groups for each in g if each.job.source}
    if sources.keys() - {lead.file}:
        lead.evidence.append(f"It stops the compiling of {first_few([*sources])}.")
    # Such a cell is told apart, since doing without -Werror would not mend it.
    graver = (each for g in groups for each in g if each.error and not each.error.is_promoted)
    if error and error.is_promoted and (other := next(graver, None)) and other.error:
        lead.evidence.append(f"In {other.cell}, that place has a true error: {other.error.message}")
    return lead


def _symptom(group: Sequence[_Failure]) -> FailedJob:
    errors = [each.error for each in group if each.error]
    return FailedJob(
        outputs=frozenset(each.job.output for each in group),
        is_crash=bool(group[0].job.crash),
        wordings=frozenset(each.wording for each in group),
        places=frozenset((name_of(each.file), each.line) for each in errors if each.line),
    )
