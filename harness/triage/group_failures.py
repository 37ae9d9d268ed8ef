"""Groups a run's red results into the failures that triage investigates.

When in doubt it keeps failures apart: two faults may look alike, and only an experiment can show
that they are the same.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.model.results import CaseResult, CompilerDiagnostic, Run, first_few
from harness.report import FailureGroup, case_name, failure_title
from harness.triage import signatures
from harness.triage.experiments.experiment import case_of, observed
from harness.triage.experiments.failed_steps import BuildStepResult, name_of, wording_of
from harness.triage.failure import OriginalRunFacts, TriagedFailure
from harness.triage.matchers import (
    BrokenCellMatcher,
    BuildErrorMatcher,
    FailedCaseMatcher,
    ProjectFileIndex,
)

_EXAMPLES = 3
"""This many of a failure group's cases represent the group in experiments."""
_MOST_MODES = 6
_LOCATION = re.compile(r"^(?!In file included from | +from )(.+?)[:(](\d+)[:,)]", re.MULTILINE)
_MOST_SYMBOLS = 20
# This matches an error that names something, such as a missing header or member. An error such as a
# missing semicolon has the same words wherever it occurs, so its words identify nothing.
_NAMES_SOMETHING = re.compile(r"""(?!expected).*(['"‘`]-*\w|No such file)""")  # noqa: RUF001


def facts_of(run: Run, groups: Sequence[FailureGroup], files: Collection[str]) -> OriginalRunFacts:
    """Collect what the run itself shows about its failures. `files` are the project's files."""
    examples = (r for group in groups for each in group.cells.values() for r in each[:_EXAMPLES])
    cases = {*map(case_of, examples)}
    return OriginalRunFacts(
        run=run,
        results={cell.id: cell for cell in run.cells},
        seen={cell.id: observed(cell, Path(run.folder), cases) for cell in run.cells},
        files=ProjectFileIndex(files),
    )


def failures_of(facts: OriginalRunFacts, groups: Sequence[FailureGroup]) -> list[TriagedFailure]:
    """Return the failures to investigate: failed build steps, failed cases and broken cells."""
    with_failed_steps = {id for id, seen in facts.seen.items() if seen.jobs}
    failures = [*_build_failures(facts)]
    for group in groups:
        if any(group.cells.values()):
            failures += _case_failures(facts, group)
        elif cells := [id for id in group.cells if id not in with_failed_steps]:
            reasons = dict.fromkeys(facts.results[id].reason or "" for id in cells)
            matchers = [BrokenCellMatcher(stage=group.stage, reason=reason) for reason in reasons]
            failure = TriagedFailure(matchers=[*matchers], cells=cells, title=group.title)
            failure.file, failure.line = group.file, group.line
            failures.append(failure)
    return failures


def _case_failures(facts: OriginalRunFacts, group: FailureGroup) -> Iterator[TriagedFailure]:
    """Split a group of failed cases.

    Failures that no framework describes are split by their error lines and by compiler family.
    """
    failed = {id: rs for id, rs in group.cells.items() if not facts.seen[id].was_not_built(rs[0])}
    firsts = {id: results[0] for id, results in failed.items()}
    is_bare = all(signatures.is_bare(result) and not result.stage for result in firsts.values())
    group_key = object()
    for signature, ids in _failure_modes(firsts) if is_bare else [(None, [*firsts])]:
        families: dict[str | None, list[str]] = {}
        for id in ids:
            families.setdefault(facts.family(id) if is_bare else None, []).append(id)
        for cells in families.values():
            results = [*{case_of(r): r for id in cells for r in failed[id][:_EXAMPLES]}.values()]
            matchers = dict.fromkeys(FailedCaseMatcher.of(firsts[id], signature) for id in cells)
            yield TriagedFailure(
                matchers=[*matchers],
                cells=cells,
                title=_case_title(group, signature, results),
                results=results[:_EXAMPLES],
                names=[*{case_name(r): None for id in cells for r in failed[id]}],
                group_key=group_key,
            )


def _case_title(group: FailureGroup, signature: str | None, results: Sequence[CaseResult]) -> str:
    title = group.title + (f": {signature}" if signature and "Sanitizer" not in signature else "")
    if (case := results[0].case) and case not in title:
        title = f"{case} and others: {title}" if results[1:] else f"{case}: {title}"
    return failure_title(title)


def _failure_modes(results: dict[str, CaseResult]) -> list[tuple[str | None, list[str]]]:
    """List the ways in which a program without a test framework fails.

    Each is an error line, or None if there was none, with the cells that fail in that way.
    """
    cells: dict[str, list[str]] = {}
    quiet: dict[str, list[str]] = {}
    for id, result in results.items():
        for line in (lines := signatures.error_messages(result)):
            cells.setdefault(line, []).append(id)
        if not lines:
            quiet.setdefault(signatures.last_lines(result), []).append(id)
    modes: list[tuple[str | None, list[str]]] = [
        (line, ids)
        for line, ids in cells.items()
        # Drop a summary line, which appears in exactly the cells of the other lines together.
        if {id for other in cells.values() if {*other} < {*ids} for id in other} != {*ids}
    ]
    if len(modes) > _MOST_MODES:
        modes = [*{tuple(ids): (line, ids) for line, ids in reversed(modes)}.values()]
    modes += [(None, ids) for ids in quiet.values()]
    return modes if len(modes) <= _MOST_MODES else [(None, [*results])]


@dataclass(frozen=True)
class _BuildStepError:
    """One independent error of a failed build step in one cell."""

    cell: str
    step: BuildStepResult
    error: CompilerDiagnostic | None
    keys: frozenset[object]
    """Errors that share any of these keys have the same cause."""
    later: frozenset[object] = frozenset()
    """These are the locations of the step's later errors, which may or may not follow from it."""

    @property
    def wording(self) -> tuple[str, str]:
        return wording_of(self.error) if self.error else self.step.wordings()[0]

    @property
    def similarity_key(self) -> object:
        """Return what this error has in common with the same fault at other locations."""
        if self.step.crash or not self.step.source:
            return self.step.crash or "link"
        is_specific = self.error and _NAMES_SOMETHING.match(self.error.message)
        return self.wording[1] if is_specific else self.keys


def _build_failures(facts: OriginalRunFacts) -> Iterator[TriagedFailure]:
    """Yield one failure to investigate for each distinct cause of the failed build steps."""
    steps = ((id, step) for id, seen in facts.seen.items() for step in seen.jobs)
    items = [each for id, step in steps for each in _step_errors(id, step, facts.files)]
    alike: dict[tuple[tuple[str, ...], object], list[list[_BuildStepError]]] = {}
    for keys, group in _join_by_key(items):
        ids = {each.cell for each in items if not keys.isdisjoint({*each.keys, *each.later})}
        cells = tuple(id for id in facts.seen if id in ids)
        alike.setdefault((cells, group[0].similarity_key), []).append(group)
    for (cells, _), groups in alike.items():
        yield _build_failure([*cells], groups, _other_symbols(groups, items), facts.files)


def _other_symbols(
    groups: Sequence[Sequence[_BuildStepError]], items: Sequence[_BuildStepError]
) -> frozenset[str]:
    """Return the errors that a failure's links have besides the failure's own."""
    own = [each for group in groups for each in group]
    links = {(each.cell, each.step.output) for each in own if not each.step.source}
    listed = frozenset(e.wording[1] for e in items if (e.cell, e.step.output) in links)
    return listed - {each.wording[1] for each in own}


def _join_by_key(
    items: Sequence[_BuildStepError],
) -> list[tuple[set[object], list[_BuildStepError]]]:
    """Group the errors that share a key, even indirectly. Return each group with its keys."""
    groups: list[tuple[set[object], list[_BuildStepError]]] = []
    for item in sorted(items, key=lambda each: each.step.output):
        alike = [group for group in groups if not group[0].isdisjoint(item.keys)]
        groups = [group for group in groups if group[0].isdisjoint(item.keys)]
        keys = {*item.keys, *(mark for group in alike for mark in group[0])}
        groups.append((keys, [*(each for group in alike for each in group[1]), item]))
    return sorted(groups, key=lambda group: group[1][0].step.output)


def _step_errors(
    cell: str, step: BuildStepResult, files: ProjectFileIndex
) -> Iterator[_BuildStepError]:
    """Yield the independent errors of one failed build step."""
    errors = step.diagnostics()
    if step.crash:
        # gcc names the location in its own source, which distinguishes one crash from another.
        keys = {("crash", step.output), *re.findall(r"in \w+, at \S+", step.crash)}
        yield _BuildStepError(cell, step, next(iter(errors), None), frozenset(keys))
    elif not errors:
        yield _BuildStepError(cell, step, None, frozenset({step.wordings()[0]}))
    else:
        later = frozenset((files.own(each.file), each.line) for each in errors if each.line)
        for error in _independent_errors(step, errors):
            fallback = step.source and step.output, wording_of(error)[1]
            own: Sequence[object] = _locations(error, files) or [fallback]
            yield _BuildStepError(cell, step, error, frozenset(own), later)


def _independent_errors(
    step: BuildStepResult, errors: Sequence[CompilerDiagnostic]
) -> list[CompilerDiagnostic]:
    """Return the errors that cannot be a consequence of another error.

    For a link, that is each undefined symbol. For a compile, it is the first real error and the
    first warning that -Werror made an error.
    """
    if not step.source:
        symbols = {each.message: each for each in errors if "undefined" in each.message}
        return [*symbols.values()][:_MOST_SYMBOLS] or [errors[0]]
    firsts = {each.is_promoted: each for each in reversed(errors)}
    return [each for each in errors if each in firsts.values()]


def _locations(error: CompilerDiagnostic, files: ProjectFileIndex) -> list[tuple[str, int]]:
    """Return the error's locations in the project's files, with its own location first.

    Its notes are included, because another compiler may report the error at one of them.
    """
    if (file := files.own(error.file)) and error.line:
        notes = error.text.partition(error.message[:20])[2]
        return [(file, error.line), *_project_locations(notes, files)[:2]]
    return _project_locations(error.text, files)[-1:]


def _project_locations(text: str, files: ProjectFileIndex) -> list[tuple[str, int]]:
    return [(own, int(line)) for file, line in _LOCATION.findall(text) if (own := files.own(file))]


def _build_failure(
    cells: list[str],
    groups: Sequence[Sequence[_BuildStepError]],
    other_symbols: frozenset[str],
    files: ProjectFileIndex,
) -> TriagedFailure:
    """Make one failure from groups of errors that have the same cause."""
    step, error = groups[0][0].step, groups[0][0].error
    message = step.crash or (error.message if error else step.text.rpartition("\n")[2])
    title = failure_title(message or step.output)
    matchers = (_build_matcher(group, other_symbols) for group in groups)
    failure = TriagedFailure(matchers=[*matchers], cells=cells, title=title)
    failure.file = step.source and files.name(step.source)
    if error and (places := _locations(error, files)):
        if not step.crash or places[0][0] == failure.file:
            failure.file, failure.line = places[0]
    elif error and not step.source:
        failure.file = files.own(error.file)
    sources = {files.name(each.step.source): None for g in groups for each in g if each.step.source}
    if sources.keys() - {failure.file}:
        failure.evidence.append(f"The error occurs when compiling {first_few([*sources])}.")
    # Point such a cell out, because dropping -Werror would not fix it.
    real = (each for g in groups for each in g if each.error and not each.error.is_promoted)
    if error and error.is_promoted and (other := next(real, None)) and other.error:
        failure.evidence.append(f"{other.cell} has a real error there: {other.error.message}")
    return failure


def _build_matcher(group: Sequence[_BuildStepError], others: frozenset[str]) -> BuildErrorMatcher:
    errors = [each.error for each in group if each.error]
    return BuildErrorMatcher(
        outputs=frozenset(each.step.output for each in group),
        is_crash=bool(group[0].step.crash),
        wordings=frozenset(each.wording for each in group),
        locations=frozenset((name_of(each.file), each.line) for each in errors if each.line),
        other_symbols=others,
    )
