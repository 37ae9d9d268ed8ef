"""Results as columns, with one place for each result of each cell in turn.

There may be millions, so what is done for every one is left to `map` and its kind.
"""

import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, groupby, repeat
from operator import attrgetter, itemgetter, sub

from harness.model.changes import PastCell
from harness.model.results import CaseResult, Run, Verdict
from harness.record.standing import CODES
from harness.report.causes import Fault
from harness.report.change_groups import newly_red

_Name = tuple[str, str | None]
# Beside the verdict's code in its byte. scripts/data.js has them too.
_RED, _NEW = 0x80, 0x40
_NOT_PASSED = re.compile(b"[^%c]" % CODES[Verdict.PASSED])


class Names:
    """Numbers the cases of a run. Cells that have the same ones share an order of those numbers."""

    def __init__(self) -> None:
        self.orders: list[Sequence[int]] = []
        self._binaries: list[str] = []
        self._cases: list[str | None] = []
        self._numbers: dict[_Name, int] = {}
        self._known: dict[tuple[tuple[str, ...], tuple[str | None, ...]], int] = {}
        self._of_past: dict[int, int] = {}

    def order(self, tests: Sequence[CaseResult]) -> int:
        binaries = tuple(map(attrgetter("binary"), tests))
        cases = tuple(map(attrgetter("case"), tests))
        place = self._known.setdefault((binaries, cases), len(self.orders))
        if place == len(self.orders):
            self.orders.append(self._add(binaries, cases))
        return place

    def past_order(self, cell: PastCell) -> int:
        """With -1 for a case that the run does not have."""
        if id(cell.cases) not in self._of_past:
            key = tuple(map(itemgetter(0), cell.cases)), tuple(map(itemgetter(1), cell.cases))
            place = self._of_past[id(cell.cases)] = self._known.get(key, len(self.orders))
            if place == len(self.orders):
                self.orders.append(array("i", map(self._numbered().get, cell.cases, repeat(-1))))
        return self._of_past[id(cell.cases)]

    def listed(self) -> dict[str, object]:
        stretches = [(binary, len([*same])) for binary, same in groupby(self._binaries)]
        return {"binaries": stretches, "cases": self._cases}

    def _add(self, binaries: Sequence[str], cases: Sequence[str | None]) -> Sequence[int]:
        if not self._cases:  # Most runs have only this list, and never need the dictionary.
            self._binaries += binaries
            self._cases += cases
            return range(len(cases))
        numbers, names = self._numbered(), [*zip(binaries, cases, strict=True)]
        for name in names:
            if name not in numbers:
                numbers[name] = len(self._cases)
                self._binaries.append(name[0])
                self._cases.append(name[1])
        return array("i", map(numbers.__getitem__, names))

    def _numbered(self) -> dict[_Name, int]:
        if not self._numbers:
            self._numbers.update(zip(zip(self._binaries, self._cases, strict=True), count()))
        return self._numbers


def steps(order: Sequence[int]) -> bytes:
    """From each number to the next. Nearly all are 1, which compresses to nothing."""
    if isinstance(order, range):
        return _little_endian("i", order[:1]) + _little_endian("i", [1]) * (len(order) - 1)
    return _little_endian("i", map(sub, order, chain([0], order)))


def seconds(run: Run) -> bytes:
    return _little_endian("f", map(attrgetter("seconds"), _results(run)))


def verdicts(run: Run) -> bytes:
    return bytes(map(CODES.__getitem__, map(attrgetter("verdict"), _results(run))))


def not_passed(run: Run, codes: bytes) -> Iterator[tuple[int, str, CaseResult]]:
    """Each with its place in the columns, and its cell."""
    start = 0
    for cell in run.cells:
        for found in _NOT_PASSED.finditer(codes, start, start + len(cell.tests)):
            place = found.start()
            yield place, cell.id, cell.tests[place - start]
        start += len(cell.tests)


def outcomes(run: Run, codes: bytes, faults: Sequence[Fault]) -> tuple[bytes, bytes]:
    """The verdicts with their flags, and the number from 1 of each failure's fault."""
    flagged = bytearray(codes)
    causes = array("i", [0]) * len(codes)
    numbers: dict[str, dict[int, int]] = defaultdict(dict)
    for number, fault in enumerate(faults, 1):
        for cell, results in fault.cells.items():
            numbers[cell].update(zip(map(id, results), repeat(number)))
    new: dict[str, set[tuple[str | None, str | None]]] = defaultdict(set)
    for cell, changes in groupby(newly_red(run.changes), attrgetter("cell")):
        new[cell].update(map(attrgetter("binary", "case"), changes))
    for place, cell, result in not_passed(run, codes):
        if number := numbers[cell].get(id(result), 0):
            causes[place] = number
            flagged[place] |= _RED | _NEW * ((result.binary, result.case) in new[cell])
    return bytes(flagged), _little_endian("i", causes)


def _results(run: Run) -> Iterator[CaseResult]:
    return chain.from_iterable(cell.tests for cell in run.cells)


def _little_endian(kind: str, values: Iterable[float]) -> bytes:
    packed = array(kind, values)
    if sys.byteorder == "big":
        packed.byteswap()
    return packed.tobytes()
