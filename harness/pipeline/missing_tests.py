"""Finds the targets and cases that some cells have and others are silently missing."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from harness.model.events import CellNoteAdded
from harness.model.results import CellResult, CellStatus, counted, first_few
from harness.pipeline.options import RunOptions
from harness.results import JournalWriter

_TargetsByCell = Mapping[str, Collection[str]]
_LISTED = (CellStatus.PASSED, CellStatus.FAILED, CellStatus.BUILT)


def missing_test_notes(
    cells: Sequence[CellResult], targets: _TargetsByCell, *, with_cases: bool
) -> Iterator[CellNoteAdded]:
    """Yield notes on the targets, tests and cases that a cell is missing and its peers have.

    A cell is not expected to have what only the cells of another kind of GPU have.
    """
    cases_of = {c.id: _cases_by_binary(c) for c in cells if with_cases and c.status in _LISTED}
    kinds = {cell.id: str(cell.axes["backend"]).partition("-")[0] for cell in cells}
    for kind in dict.fromkeys(kinds.values()):
        group = [cell for cell in cells if kinds[cell.id] == kind]
        peers = [cell for cell in cells if kinds[cell.id] in (kind, "cpu")]
        if len(peers) < 2:
            continue
        every_target = {name: c.id for c in reversed(peers) for name in targets.get(c.id, ())}
        listed = {c.id: cases_of[c.id] for c in peers if c.id in cases_of}
        every_case: dict[str, dict[str, str]] = {}
        every_binary: dict[str, str] = {}
        for id, binaries in reversed(listed.items()):
            for binary, cases in binaries.items():
                every_binary[binary] = id
                every_case.setdefault(binary, {}).update(dict.fromkeys(cases, id))
        for cell in (cell for cell in group if cell.id in targets):
            lost = {name: id for name, id in every_target.items() if name not in targets[cell.id]}
            yield from _note(cell.id, "target", lost)
            if (own := listed.get(cell.id)) is not None:
                tests = {b: id for b, id in every_binary.items() if b not in own and b not in lost}
                yield from _note(cell.id, "test", tests)
                # A binary that could not be listed, as without a GPU, may have them all.
                missing_cases = {
                    f"{binary} {case}": id
                    for binary, cases in own.items()
                    for case, id in (every_case[binary].items() if cases else ())
                    if case not in cases
                }
                yield from _note(cell.id, "case", missing_cases)


def is_missing_cases_note(note: str) -> bool:
    """Return whether a note is about missing tests or cases, which results alone can show."""
    return bool(re.match(r"it lacks \d+ (test|case)s? that ", note))


def _cases_by_binary(cell: CellResult) -> dict[str, set[str]]:
    binaries: dict[str, set[str]] = {}
    for result in (each for each in cell.tests if not each.stage):
        binaries.setdefault(result.binary, set()).update([result.case] if result.case else ())
    return binaries


def _note(cell: str, noun: str, missing: Mapping[str, str]) -> Iterator[CellNoteAdded]:
    """Yield one note if anything is missing. `missing` maps each name to a cell that has it."""
    if names := sorted(missing):
        shown = first_few(names)
        text = f"it lacks {counted(len(names), noun)} that {missing[names[0]]}"
        text += f"{' and others have' if len(set(missing.values())) > 1 else ' has'}: {shown}"
        yield CellNoteAdded(cell=cell, text=text)


def note_missing_tests(
    journal: JournalWriter, targets: _TargetsByCell, options: RunOptions, *, failed_fast: bool
) -> None:
    """Add a note to each cell of a run that is missing targets or cases which other cells have."""
    # A resumed run has the targets of its other cells in the journal.
    targets = {**{each.cell: each.targets for each in journal.state.saved_builds()}, **targets}
    if len(targets) > 1:
        listed = not (options.build_only or options.named or failed_fast)
        for note in missing_test_notes(journal.state.result().cells, targets, with_cases=listed):
            journal.emit(note)
