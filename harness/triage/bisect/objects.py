"""Finds the source file behind a test failure, by linking objects of good and bad builds together.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from harness.model.findings import Kind
from harness.model.matrix import Cell
from harness.model.results import counted
from harness.triage.bisect.search import needed
from harness.triage.lab.experiment import Mix
from harness.triage.lead import Inquiry, Lead, differences
from harness.triage.symptoms import Answer

_MOST_DONORS = 2
# Objects from cells that differ on these axes have another ABI or runtime.
_INCOMPATIBLE = {"stdlib", "sanitizer"}


def locate(inquiry: Inquiry, lead: Lead) -> None:
    """Find the source files whose objects make the case fail, and record them in the failure."""
    cell, lab = lead.example, inquiry.lab
    own, everything = lab.objects(cell, lead.binaries), lab.objects(cell)
    for donor in _donors(inquiry, lead):
        theirs = lab.objects(donor) if donor else everything
        # Try all objects next, in case the program loads another part of the project.
        choices = (tuple(name for name in each if name in theirs) for each in (own, everything))
        if any(names and _bisect_with(inquiry, lead, donor, names) for names in dict.fromkeys(choices)):
            return
    inquiry.note(lead, "Swapping object files did not single out a source file.")


def _donors(inquiry: Inquiry, lead: Lead) -> Iterator[Cell | None]:
    """Yield the passing cells to take objects from, and lastly None for the cell's own at -O0.

    A passing cell's objects can expose any fault, but the unoptimised ones expose only some.
    """
    cell = lead.example
    good = (c for c in inquiry.neighbours(lead, cell) if not differences(cell, c) & _INCOMPATIBLE)
    yield from islice(good, _MOST_DONORS)
    yield None


def _bisect_with(inquiry: Inquiry, lead: Lead, donor: Cell | None, names: Sequence[str]) -> bool:
    """Bisect the objects `names` against a donor's. Return whether that gave an answer."""
    cell = lead.example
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
    if inquiry.ever_fails(lead, cell, range(lead.repeats), mix=mix(())):
        lead.kind = Kind.FLAKY
        inquiry.note(lead, "With other objects linked in, the case passes and then fails.")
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
