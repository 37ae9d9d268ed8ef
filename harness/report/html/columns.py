"""Encodes results as columns for the HTML report, with one entry per result, cell after cell.

There may be millions of results, so the work for each one is left to built-ins such as `map`.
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
from harness.report.analysis.change_groups import newly_red
from harness.report.analysis.failure_groups import FailureGroup
from harness.results import VERDICT_CODES

_Name = tuple[str, str | None]
# These flags share a byte with the verdict's code. scripts/data.js has the same values.
_RED, _NEW = 0x80, 0x40
_NOT_PASSED = re.compile(b"[^%c]" % VERDICT_CODES[Verdict.PASSED])


class ReportCaseNumbering:
    """Gives each case of a run a number. Cells with the same cases share one list of numbers."""

    def __init__(self) -> None:
        self.orders: list[Sequence[int]] = []
        self._binaries: list[str] = []
        self._cases: list[str | None] = []
        self._numbers: dict[_Name, int] = {}
        self._known: dict[tuple[tuple[str, ...], tuple[str | None, ...]], int] = {}
        self._of_past: dict[int, int] = {}

    def order(self, tests: Sequence[CaseResult]) -> int:
        """Return the index in `orders` of the list of numbers for a cell's results."""
        binaries = tuple(map(attrgetter("binary"), tests))
        cases = tuple(map(attrgetter("case"), tests))
        index = self._known.setdefault((binaries, cases), len(self.orders))
        if index == len(self.orders):
            self.orders.append(self._add(binaries, cases))
        return index

    def past_order(self, cell: PastCell) -> int:
        """Return the index in `orders` for a past cell. A case missing from this run is -1."""
        if id(cell.cases) not in self._of_past:
            key = tuple(map(itemgetter(0), cell.cases)), tuple(map(itemgetter(1), cell.cases))
            index = self._of_past[id(cell.cases)] = self._known.get(key, len(self.orders))
            if index == len(self.orders):
                self.orders.append(array("i", map(self._numbered().get, cell.cases, repeat(-1))))
        return self._of_past[id(cell.cases)]

    def listed(self) -> dict[str, object]:
        """Return the names of all the cases, with their binaries run-length encoded."""
        runs = [(binary, len([*same])) for binary, same in groupby(self._binaries)]
        return {"binaries": runs, "cases": self._cases}

    def _add(self, binaries: Sequence[str], cases: Sequence[str | None]) -> Sequence[int]:
        # Most runs have only one list of cases, and never need the dictionary.
        if not self._cases:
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
    """Encode the differences between successive numbers.

    Nearly all are 1, so they compress well.
    """
    if isinstance(order, range):
        return _little_endian("i", order[:1]) + _little_endian("i", [1]) * (len(order) - 1)
    return _little_endian("i", map(sub, order, chain([0], order)))


def seconds(run: Run) -> bytes:
    """Encode the duration of every result."""
    return _little_endian("f", map(attrgetter("seconds"), _results(run)))


def verdicts(run: Run) -> bytes:
    """Encode the verdict of every result as one byte."""
    return bytes(map(VERDICT_CODES.__getitem__, map(attrgetter("verdict"), _results(run))))


def not_passed(run: Run, codes: bytes) -> Iterator[tuple[int, str, CaseResult]]:
    """Yield each result that is not a pass, with its index in the columns and its cell's id."""
    start = 0
    for cell in run.cells:
        for found in _NOT_PASSED.finditer(codes, start, start + len(cell.tests)):
            index = found.start()
            yield index, cell.id, cell.tests[index - start]
        start += len(cell.tests)


def outcomes(run: Run, codes: bytes, groups: Sequence[FailureGroup]) -> tuple[bytes, bytes]:
    """Return the verdicts with their flags, and each failure's group, numbered from 1."""
    flagged = bytearray(codes)
    causes = array("i", [0]) * len(codes)
    numbers: dict[str, dict[int, int]] = defaultdict(dict)
    for number, group in enumerate(groups, 1):
        for cell, results in group.cells.items():
            numbers[cell].update(zip(map(id, results), repeat(number)))
    new: dict[str, set[tuple[str | None, str | None]]] = defaultdict(set)
    for cell, changes in groupby(newly_red(run.changes), attrgetter("cell")):
        new[cell].update(map(attrgetter("binary", "case"), changes))
    for index, cell, result in not_passed(run, codes):
        if number := numbers[cell].get(id(result), 0):
            causes[index] = number
            flagged[index] |= _RED | _NEW * ((result.binary, result.case) in new[cell])
    return bytes(flagged), _little_endian("i", causes)


def _results(run: Run) -> Iterator[CaseResult]:
    return chain.from_iterable(cell.tests for cell in run.cells)


def _little_endian(kind: str, values: Iterable[float]) -> bytes:
    packed = array(kind, values)
    if sys.byteorder == "big":
        packed.byteswap()
    return packed.tobytes()
