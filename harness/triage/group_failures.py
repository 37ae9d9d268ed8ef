"""Groups a run's red results into the failures that triage investigates.

When in doubt it keeps failures apart: two faults may look alike, and only an experiment can show
that they are the same.
"""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from harness.model.results import CaseResult, Run
from harness.report import FailureGroup, case_name, failure_title
from harness.triage import signatures
from harness.triage.experiments.experiment import case_of, observed
from harness.triage.failure import TriagedFailure, TriageFacts
from harness.triage.group_build_failures import build_failures_of
from harness.triage.matchers import BrokenCellMatcher, FailedCaseMatcher, ProjectFileIndex

_EXAMPLES = 3
"""This many of a failure group's cases represent the group in experiments."""
_MOST_MODES = 6


def facts_of(run: Run, groups: Sequence[FailureGroup], files: Collection[str]) -> TriageFacts:
    """Collect what the run itself shows about its failures. `files` are the project's files."""
    examples = (r for group in groups for each in group.cells.values() for r in each[:_EXAMPLES])
    cases = {*map(case_of, examples)}
    return TriageFacts(
        run=run,
        results={cell.id: cell for cell in run.cells},
        seen={cell.id: observed(cell, Path(run.folder), cases) for cell in run.cells},
        files=ProjectFileIndex(files),
    )


def failures_of(facts: TriageFacts, groups: Sequence[FailureGroup]) -> list[TriagedFailure]:
    """Return the failures to investigate: failed build steps, failed cases and broken cells."""
    with_failed_steps = {id for id, seen in facts.seen.items() if seen.jobs}
    failures = [*build_failures_of(facts)]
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


def _case_failures(facts: TriageFacts, group: FailureGroup) -> Iterator[TriagedFailure]:
    """Split a group of failed cases.

    Failures that no framework describes are split by their error lines and by compiler family.
    """
    failed = {id: rs for id, rs in group.cells.items() if not facts.seen[id].was_not_built(rs[0])}
    firsts = {id: results[0] for id, results in failed.items()}
    is_bare = all(map(signatures.is_bare, firsts.values()))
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
                title=_title(group, signature, results),
                results=results[:_EXAMPLES],
                names=[*{case_name(r): None for id in cells for r in failed[id]}],
                group_key=group_key,
            )


def _title(group: FailureGroup, signature: str | None, results: Sequence[CaseResult]) -> str:
    title = group.title + (f": {signature}" if signature and "Sanitizer" not in signature else "")
    if (case := results[0].case) and case not in title:
        title = f"{case} and others: {title}" if results[1:] else f"{case}: {title}"
    return failure_title(title)


def _failure_modes(results: dict[str, CaseResult]) -> list[tuple[str | None, list[str]]]:
    """List the ways in which a program without a test framework fails.

    Each is an error line, or None if there was none, with the cells that fail in that way.
    """
    cells: dict[str, list[str]] = {}
    for id, result in results.items():
        for line in signatures.error_messages(result):
            cells.setdefault(line, []).append(id)
    modes: list[tuple[str | None, list[str]]] = [
        (line, ids)
        for line, ids in cells.items()
        # Drop a summary line, which appears in exactly the cells of the other lines together.
        if {id for other in cells.values() if {*other} < {*ids} for id in other} != {*ids}
    ]
    if len(modes) > _MOST_MODES:
        modes = [*{tuple(ids): (line, ids) for line, ids in reversed(modes)}.values()]
    quiet: dict[str, list[str]] = {}
    for id, result in results.items():
        if not signatures.error_messages(result):
            quiet.setdefault(signatures.last_lines(result), []).append(id)
    modes += [(None, ids) for ids in quiet.values()]
    return modes if len(modes) <= _MOST_MODES else [(None, [*results])]
