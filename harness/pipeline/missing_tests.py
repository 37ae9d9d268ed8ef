"""Finds the targets and cases that some cells have, and others silently lack."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from harness.model.events import CellNoteAdded
from harness.model.results import CellResult, CellStatus, counted, first_few

_LISTED = (CellStatus.PASSED, CellStatus.FAILED, CellStatus.BUILT)


def missing_test_notes(
    cells: Sequence[CellResult], targets: Mapping[str, Collection[str]], *, with_cases: bool
) -> Iterator[CellNoteAdded]:
    """A cell is expected to lack what only another kind of GPU's cells have."""
    cases_of = {c.id: _cases(c) for c in cells if with_cases and c.status in _LISTED}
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
            yield from _noted(cell.id, "target", lost)
            if (own := listed.get(cell.id)) is not None:
                tests = {b: id for b, id in every_binary.items() if b not in own and b not in lost}
                yield from _noted(cell.id, "test", tests)
                # A binary that could not be listed, as without a GPU, may have them all.
                yield from _noted(
                    cell.id,
                    "case",
                    {
                        f"{binary} {case}": id
                        for binary, cases in own.items()
                        if cases
                        for case, id in every_case[binary].items()
                        if case not in cases
                    },
                )


def is_missing_cases_note(note: str) -> bool:
    """Whether it is a note of this module's on tests or cases, which results alone can give."""
    return bool(re.match(r"it lacks \d+ (test|case)s? that ", note))


def _cases(cell: CellResult) -> dict[str, set[str]]:
    binaries: dict[str, set[str]] = {}
    for result in cell.tests:
        binaries.setdefault(result.binary, set()).update([result.case] if result.case else ())
    return binaries


def _noted(cell: str, noun: str, lacking: Mapping[str, str]) -> Iterator[CellNoteAdded]:
    """`lacking` gives a cell that has each."""
    if names := sorted(lacking):
        shown = first_few(names)
        text = f"it lacks {counted(len(names), noun)} that {lacking[names[0]]}"
        text += f"{' and others have' if len(set(lacking.values())) > 1 else ' has'}: {shown}"
        yield CellNoteAdded(cell=cell, text=text)
