"""Joins the leads that have proved to have one cause."""

from collections.abc import Callable, Sequence

from harness.model.findings import Kind
from harness.triage.lead import Lead

_UNSETTLED = (None, Kind.UNKNOWN)


def are_twins(one: Lead, other: Lead) -> bool:
    """The same check fails through the same file, so that one of them can answer for both."""
    return one.file == other.file is not None and not {*one.symptoms}.isdisjoint(other.symptoms)


def have_one_cause(one: Lead, other: Lead) -> bool:
    if one.stage != other.stage or _differ(one.commit, other.commit):
        return False
    same_cells, same_cases = {*one.cells} == {*other.cells}, bool({*one.names} & {*other.names})
    if Kind.FLAKY in (one.kind, other.kind):
        return one.kind is other.kind and same_cases
    if one.cause and other.cause:
        return one.cause == other.cause
    are_settled = one.kind not in _UNSETTLED and other.kind not in _UNSETTLED
    if _differ(one.file, other.file) or (are_settled and one.kind is not other.kind):
        return False
    if one.commit and other.commit and same_cells:
        return True
    if one.stage != "test":
        return False
    if one.file and other.file:
        return same_cells or same_cases
    # What cured the one has not cured the other.
    is_apart = any(a.resists and b.isolation for a, b in ((one, other), (other, one)))
    return one.kin == other.kin and not is_apart


def _differ(one: str | None, other: str | None) -> bool:
    return bool(one and other and one != other)


def joined(
    leads: Sequence[Lead], order: Sequence[str], are_one: Callable[[Lead, Lead], bool]
) -> list[Lead]:
    """`order` has the run's cells."""
    kept: list[Lead] = []
    # The one of which most is known speaks for those that join it.
    for lead in sorted(leads, key=_unknowns):
        if speaker := next((each for each in kept if are_one(each, lead)), None):
            _absorb(speaker, lead, order)
        else:
            kept.append(lead)
    return [lead for lead in leads if lead in kept]


def _unknowns(lead: Lead) -> tuple[bool, ...]:
    return lead.kind in _UNSETTLED, not lead.isolation, not lead.seen_again


def _absorb(speaker: Lead, lead: Lead, order: Sequence[str]) -> None:
    if _differ(speaker.file, lead.file):
        speaker.evidence.append(f"The same shows in {lead.file}.")
    elif lead.isolation and lead.seen_again not in (None, speaker.seen_again):
        said = f"In {lead.example.id}, exchanging objects leads to the same file."
        if said not in speaker.evidence:
            speaker.evidence.append(said)
    speaker.cells = [id for id in order if id in {*speaker.cells, *lead.cells}]
    speaker.symptoms += [each for each in lead.symptoms if each not in speaker.symptoms]
    speaker.names = [*dict.fromkeys([*speaker.names, *lead.names])]
