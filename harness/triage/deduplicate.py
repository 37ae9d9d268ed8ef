"""Merges the failures that have proved to have the same cause."""

from collections.abc import Callable, Sequence

from harness.model.findings import FindingKind
from harness.triage.failure import OriginalRunFacts, TriagedFailure

_Comparison = Callable[[TriagedFailure, TriagedFailure], bool]
_UNCLASSIFIED = (None, FindingKind.UNKNOWN)


def fail_in_same_file(one: TriagedFailure, other: TriagedFailure) -> bool:
    """Return whether the same check fails through the same file in both failures.

    Experiments on one of them then answer for both.
    """
    return one.file == other.file is not None and not {*one.matchers}.isdisjoint(other.matchers)


def have_one_cause(one: TriagedFailure, other: TriagedFailure) -> bool:
    """Return whether the evidence so far shows that two failures have the same cause."""
    if one.stage != other.stage or _differ(one.commit, other.commit):
        return False
    same_cells, same_cases = {*one.cells} == {*other.cells}, bool({*one.names} & {*other.names})
    if FindingKind.FLAKY in (one.kind, other.kind):
        return one.kind is other.kind and same_cases
    if one.cause and other.cause:
        return one.cause == other.cause
    are_classified = one.kind not in _UNCLASSIFIED and other.kind not in _UNCLASSIFIED
    is_elsewhere = _differ(one.file, other.file) or _differ(one.kernel, other.kernel)
    if is_elsewhere or (are_classified and one.kind is not other.kind):
        return False
    if one.commit and other.commit and same_cells:
        return True
    if one.stage != "test":
        return False
    if one.file and other.file:
        return same_cells or same_cases
    # An object swap that fixed one of the failures has not fixed the other.
    is_apart = any(a.fails_unoptimised and b.isolation for a, b in ((one, other), (other, one)))
    return one.group_key == other.group_key and not is_apart


def _differ(one: str | None, other: str | None) -> bool:
    """Return whether both values are known and are different."""
    return bool(one and other and one != other)


def merge_duplicates(
    facts: OriginalRunFacts, failures: Sequence[TriagedFailure], are_same: _Comparison
) -> list[TriagedFailure]:
    """Merge the failures for which `are_same` holds."""
    kept: list[TriagedFailure] = []
    # The best understood failure represents those that are merged into it.
    for failure in sorted(failures, key=_unknowns):
        if primary := next((each for each in kept if are_same(each, failure)), None):
            _merge_into(primary, failure, [*facts.results])
        else:
            kept.append(failure)
    return [failure for failure in failures if failure in kept]


def _unknowns(failure: TriagedFailure) -> tuple[bool, ...]:
    """Return a sort key that puts the best understood failure first."""
    return failure.kind in _UNCLASSIFIED, not failure.isolation, not failure.reproduced_in


def _merge_into(primary: TriagedFailure, failure: TriagedFailure, order: Sequence[str]) -> None:
    """Add a duplicate failure's cells, matchers and cases to the failure that represents it."""
    if _differ(primary.file, failure.file):
        primary.evidence.append(f"The same failure occurs in {failure.file}.")
    elif failure.isolation and failure.reproduced_in not in (None, primary.reproduced_in):
        evidence = f"In {failure.example.id}, swapping object files points to the same source file."
        if evidence not in primary.evidence:
            primary.evidence.append(evidence)
    primary.cells = [id for id in order if id in {*primary.cells, *failure.cells}]
    primary.matchers += [each for each in failure.matchers if each not in primary.matchers]
    primary.names = [*dict.fromkeys([*primary.names, *failure.names])]
