"""Groups the failed steps of a run's builds into the failures that triage investigates."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.model.results import CompilerDiagnostic, first_few
from harness.report import failure_title
from harness.triage.experiments.failed_steps import BuildStepResult, name_of, wording_of
from harness.triage.failure import TriagedFailure, TriageFacts
from harness.triage.matchers import BuildErrorMatcher, ProjectFileIndex

_LOCATION = re.compile(r"^(?!In file included from | +from )(.+?)[:(](\d+)[:,)]", re.MULTILINE)
_MOST_SYMBOLS = 20
# This matches an error that names something, such as a missing header or member. An error such as a
# missing semicolon has the same words wherever it occurs, so its words identify nothing.
_NAMES_SOMETHING = re.compile(r"""(?!expected).*(['"‘`]-*\w|No such file)""")  # noqa: RUF001


@dataclass(frozen=True)
class _StepError:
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


def build_failures_of(facts: TriageFacts) -> Iterator[TriagedFailure]:
    """Yield one failure to investigate for each distinct cause of the failed build steps."""
    steps = ((id, step) for id, seen in facts.seen.items() for step in seen.jobs)
    items = [each for id, step in steps for each in _step_errors(id, step, facts.files)]
    alike: dict[tuple[tuple[str, ...], object], list[list[_StepError]]] = {}
    for keys, group in _groups(items):
        ids = {each.cell for each in items if not keys.isdisjoint({*each.keys, *each.later})}
        cells = tuple(id for id in facts.seen if id in ids)
        alike.setdefault((cells, group[0].similarity_key), []).append(group)
    return (_failure_from([*cells], groups, facts.files) for (cells, _), groups in alike.items())


def _groups(items: Sequence[_StepError]) -> list[tuple[set[object], list[_StepError]]]:
    """Group the errors that share a key, even indirectly. Return each group with its keys."""
    groups: list[tuple[set[object], list[_StepError]]] = []
    for item in sorted(items, key=lambda each: each.step.output):
        alike = [group for group in groups if not group[0].isdisjoint(item.keys)]
        groups = [group for group in groups if group[0].isdisjoint(item.keys)]
        keys = {*item.keys, *(mark for group in alike for mark in group[0])}
        groups.append((keys, [*(each for group in alike for each in group[1]), item]))
    return sorted(groups, key=lambda group: group[1][0].step.output)


def _step_errors(cell: str, step: BuildStepResult, files: ProjectFileIndex) -> Iterator[_StepError]:
    """Yield the independent errors of one failed build step."""
    errors = step.diagnostics()
    if step.crash:
        # gcc names the location in its own source, which distinguishes one crash from another.
        keys = {("crash", step.output), *re.findall(r"in \w+, at \S+", step.crash)}
        yield _StepError(cell, step, next(iter(errors), None), frozenset(keys))
    elif not errors:
        yield _StepError(cell, step, None, frozenset({step.wordings()[0]}))
    else:
        later = frozenset((files.own(each.file), each.line) for each in errors if each.line)
        for error in _independent_errors(step, errors):
            fallback = step.source and step.output, wording_of(error)[1]
            own: Sequence[object] = _locations(error, files) or [fallback]
            yield _StepError(cell, step, error, frozenset(own), later)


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


def _failure_from(
    cells: list[str], groups: Sequence[Sequence[_StepError]], files: ProjectFileIndex
) -> TriagedFailure:
    """Make one failure from groups of errors that have the same cause."""
    step, error = groups[0][0].step, groups[0][0].error
    message = step.crash or (error.message if error else step.text.rpartition("\n")[2])
    title = failure_title(message or step.output)
    failure = TriagedFailure(matchers=[*map(_matcher, groups)], cells=cells, title=title)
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


def _matcher(group: Sequence[_StepError]) -> BuildErrorMatcher:
    errors = [each.error for each in group if each.error]
    return BuildErrorMatcher(
        outputs=frozenset(each.step.output for each in group),
        is_crash=bool(group[0].step.crash),
        wordings=frozenset(each.wording for each in group),
        locations=frozenset((name_of(each.file), each.line) for each in errors if each.line),
    )
