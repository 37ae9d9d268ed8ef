"""Finds the source file behind a test failure, by linking good and bad objects together."""

from collections.abc import Iterator, Sequence
from itertools import islice

from harness.model.matrix import Cell
from harness.model.results import counted
from harness.triage.bisect.search import BAD, GOOD, UNKNOWN, BisectVerdict, minimal_subset
from harness.triage.confirm import confirm_pass
from harness.triage.experiments.experiment import ObjectSwap
from harness.triage.experiments.failed_steps import NO_COMMANDS
from harness.triage.failure import TriageContext, TriagedFailure, differences

_MOST_DONORS = 2
# Objects from cells that differ on these axes have another ABI or runtime.
_INCOMPATIBLE = {"stdlib", "sanitizer"}


def bisect_objects(triage: TriageContext, failure: TriagedFailure) -> None:
    """Find the source files whose objects make the case fail, and record them in the failure."""
    cell, runner = failure.example, triage.runner
    own, everything = runner.objects(cell, failure.binaries), runner.objects(cell)
    if not everything and (build := runner.build_of(cell)) and build.is_built_by_msbuild:
        triage.note(failure, f"No object file was swapped. {NO_COMMANDS}")
        return
    for donor in _donors(triage, failure):
        theirs = runner.objects(donor) if donor else everything
        # Try all objects next, in case the program loads another part of the project.
        choices = dict.fromkeys(tuple(n for n in each if n in theirs) for each in (own, everything))
        if any(names and _bisect_with(triage, failure, donor, names) for names in choices):
            return
    triage.note(failure, "Swapping object files did not single out a source file.")


def _donors(triage: TriageContext, failure: TriagedFailure) -> Iterator[Cell | None]:
    """Yield the passing cells to take objects from, and lastly None for the cell's own at -O0.

    A passing cell's objects can expose any fault, but the unoptimised ones expose only some.
    """
    cell = failure.example
    good = (c for c in triage.neighbours(failure, cell) if not differences(cell, c) & _INCOMPATIBLE)
    yield from islice(good, _MOST_DONORS)
    yield None


def _bisect_with(
    triage: TriageContext, failure: TriagedFailure, donor: Cell | None, names: Sequence[str]
) -> bool:
    """Bisect the objects `names` against a donor's. Return whether that gave an answer."""
    cell = failure.example
    sources, links = triage.runner.objects(cell), set[tuple[str, ...]]()

    def swap(own: Sequence[str]) -> ObjectSwap:
        return ObjectSwap(own=tuple(own), others=tuple(sorted({*names} - {*own})), donor=donor)

    def link(own: Sequence[str]) -> BisectVerdict:
        links.add(tuple(own))
        return triage.ask(failure, cell, mix=swap(own))

    def confirm(own: Sequence[str]) -> BisectVerdict:
        subject = f"{cell.id} with {swap(own)}"
        return confirm_pass(triage, failure, failure.experiment(cell, mix=swap(own)), subject)

    def fail(own: Sequence[str]) -> bool | None:
        return None if (answer := link(own)) is UNKNOWN else answer is BAD

    if link(()) is not GOOD:
        failure.fails_unoptimised = not donor and link(()) is BAD
        return False
    if confirm(()) is not GOOD or not (culprits := minimal_subset(names, fail)):
        return not failure.reproduces
    # One lucky pass in the search adds an object that is not needed.
    for name in [*culprits]:
        if rest := [each for each in culprits if each != name]:
            answer = confirm(rest) if link(rest) is GOOD else link(rest)
            if answer is UNKNOWN or not failure.reproduces:
                return not failure.reproduces
            culprits = rest if answer is BAD else culprits
    failure.file, failure.fails_unoptimised = triage.files.name(sources[culprits[-1]]), False
    failure.isolation = swap(culprits)
    files = " and ".join(triage.files.name(sources[name]) for name in culprits)
    passes = f"{cell.id} passes with {counted(len(names), 'object')} {failure.isolation.origin}"
    fails = f"fails when only {files} is compiled as usual"
    triage.note(failure, f"{passes}, and {fails} ({counted(len(links), 'link')}).")
    return True
