"""Finds the source file of a test's failure, by linking good and bad builds together."""

from collections.abc import Iterator, Sequence
from itertools import islice

from harness.model.findings import Kind
from harness.model.matrix import Cell
from harness.model.results import counted
from harness.triage.bisect.search import needed
from harness.triage.lab.experiment import Mix
from harness.triage.lead import Inquiry, Lead, differences
from harness.triage.symptoms import Answer

_DONORS = 2
# Objects that differ in these have another ABI or runtime.
_INCOMPATIBLE = {"stdlib", "sanitizer"}


def locate(inquiry: Inquiry, lead: Lead) -> None:
    cell, lab = lead.example, inquiry.lab
    assert cell
    own, everything = lab.objects(cell, lead.binaries), lab.objects(cell)
    for donor in _donors(inquiry, lead, cell):
        theirs = lab.objects(donor) if donor else everything
        # The second is for a program that loads another part of the project.
        for names in dict.fromkeys(
            tuple(n for n in each if n in theirs) for each in (own, everything)
        ):
            if names and _search(inquiry, lead, cell, donor, names):
                return None
    return inquiry.note(lead, "No file could be singled out by exchanging objects.")


def _donors(inquiry: Inquiry, lead: Lead, cell: Cell) -> Iterator[Cell | None]:
    """A passing cell's objects show any fault. None, the cell's own at -O0, show only some."""
    good = inquiry.neighbours(lead, cell)
    yield from islice(
        (each for each in good if not differences(cell, each) & _INCOMPATIBLE), _DONORS
    )
    yield None


def _search(
    inquiry: Inquiry, lead: Lead, cell: Cell, donor: Cell | None, names: Sequence[str]
) -> bool:
    """True if it has come to an answer."""
    sources, links = inquiry.lab.objects(cell), set[tuple[str, ...]]()

    def mix(own: Sequence[str]) -> Mix:
        return Mix(own=tuple(own), others=tuple(sorted({*names} - {*own})), donor=donor)

    def link(own: Sequence[str]) -> Answer:
        links.add(tuple(own))
        return inquiry.ask(lead, cell, mix=mix(own))

    def fail(own: Sequence[str]) -> bool | None:
        return None if (answer := link(own)) is Answer.UNKNOWN else answer is Answer.BAD

    if link(()) is not Answer.GOOD:
        lead.resists = not donor and link(()) is Answer.BAD
        return False
    # A case that fails nine times in ten may have failed in every rerun.
    if any(inquiry.ask(lead, cell, mix=mix(()), take=n) is Answer.BAD for n in range(lead.repeats)):
        lead.kind = Kind.FLAKY
        inquiry.note(lead, "With other objects linked in, it passes and then fails.")
        return True
    if not (culprits := needed(names, fail)):
        return False
    lead.file, lead.resists = inquiry.files.name(sources[culprits[-1]]), False
    lead.isolation = mix(culprits)
    files = " and ".join(inquiry.files.name(sources[name]) for name in culprits)
    rest = lead.isolation.origin
    inquiry.note(
        lead,
        f"{cell.id} passes with {counted(len(names), 'object')} {rest}, and fails when only "
        f"{files} is compiled as usual ({counted(len(links), 'link')}).",
    )
    return True
