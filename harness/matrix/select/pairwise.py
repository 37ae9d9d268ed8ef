"""Finds few cells that between them have every pair of values that some cell has.

Rules make any cell possible or not, so this is a set cover over the cells as they are given: a
greedy start, then a search that swaps cells and weighs the pairs that keep being missed. A set of
cells is an integer with a bit for each, so that one operation looks at all of them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations, product
from random import Random

from harness.model.matrix import Cell, Value

# Counted in pairs looked at, not in seconds, so that every host gives the same answer.
_EFFORT = 100_000


def pairwise_cover(ready: Sequence[Cell], unavailable: Sequence[Cell] = ()) -> set[str]:
    """The ids to keep: the includes, and cells for the pairs that those lack.

    An unavailable cell stands only for the pairs that no ready cell has.
    """
    cells = [*ready, *unavailable]
    pairs = _Pairs(cells)
    kept: list[int] = []
    for tier in (range(len(ready)), range(len(ready), len(cells))):
        kept += [cell for cell in tier if cells[cell].included]
        had = {pair for cell in kept for pair in pairs.of(cell)}
        among = (1 << tier.stop) - (1 << tier.start)
        holders = {pair: among & held for pair, held in enumerate(pairs.holders) if pair not in had}
        kept += _Search(pairs, {pair: held for pair, held in holders.items() if held}).smallest()
    return {cells[cell].id for cell in kept}


class _Pairs:
    """Numbers the pairs that the cells have.

    Lacking an axis counts as a value of it. For the cuda axes that asks for nothing more, since
    it goes with the backend.
    """

    def __init__(self, cells: Sequence[Cell]) -> None:
        axes = sorted({axis for cell in cells for axis in cell.axes})
        columns = [[cell.axes.get(axis) for cell in cells] for axis in axes]
        # An axis with one value adds nothing to a pair, unless there is no other to pair with.
        self._columns = sorted(columns, key=lambda column: len(set(column)) == 1)
        del self._columns[max(2, sum(len(set(column)) > 1 for column in columns)) :]
        self._sides = list(combinations(range(len(self._columns)), 2))
        self._numbers: dict[tuple[int, Value | None, Value | None], int] = {}
        self.holders: list[int] = []
        self.side: list[int] = []
        """Which two axes each is of."""
        values = [_holders(column) for column in self._columns]
        for side, (left, right) in enumerate(self._sides):
            for (a, with_a), (b, with_b) in product(values[left].items(), values[right].items()):
                if both := with_a & with_b:
                    self._numbers[side, a, b] = len(self.holders)
                    self.holders.append(both)
                    self.side.append(side)

    def of(self, cell: int) -> Iterator[int]:
        row = [column[cell] for column in self._columns]
        return (self._numbers[side, row[a], row[b]] for side, (a, b) in enumerate(self._sides))


def _holders(column: Sequence[Value | None]) -> dict[Value | None, int]:
    found: dict[Value | None, int] = defaultdict(int)
    for cell, value in enumerate(column):
        found[value] |= 1 << cell
    return found


class _Search:
    """`holders` has the pairs to cover, each with the cells that may be chosen for it."""

    def __init__(self, pairs: _Pairs, holders: dict[int, int]) -> None:
        self._holders = holders
        self._of = cache(lambda cell: [pair for pair in pairs.of(cell) if pair in holders])
        # No cell has two pairs of the same two axes.
        self._floor = max(Counter(pairs.side[pair] for pair in holders).values(), default=0)
        self._missing = set(holders)
        self._weights = dict.fromkeys(holders, 1)
        self._covers: dict[int, set[int]] = {pair: set() for pair in holders}
        self._losses: dict[int, int] = {}
        """For each chosen cell, oldest first, the weight of the pairs that it alone has."""
        self._random = Random(0)
        self._effort = 0

    def smallest(self) -> list[int]:
        for pair in sorted(self._holders, key=lambda pair: self._holders[pair].bit_count()):
            if pair in self._missing:
                self._add(self._best(self._holders[pair]))
        best, newest, self._effort = list(self._losses), -1, 0
        while len(best) > self._floor and (self._effort < _EFFORT or not self._missing):
            if not self._missing:
                best = list(self._losses)
                self._remove(self._cheapest())
            else:
                newest = self._swap(newest)
        return best

    def _swap(self, newest: int) -> int:
        pair = sorted(self._missing)[self._below(len(self._missing))]
        self._remove(self._cheapest(but=newest))
        self._add(newest := self._best(self._holders[pair]))
        for pair in self._missing:
            self._weights[pair] += 1
        self._effort += len(self._losses) // 16 + len(self._of(newest))
        return newest

    def _cheapest(self, but: int = -1) -> int:
        others = [cell for cell in self._losses if cell != but] or [but]
        return min(others, key=self._losses.__getitem__)

    def _best(self, candidates: int) -> int:
        """The one whose missing pairs weigh most. It goes by cells or by pairs, the fewer."""
        self._effort += 2 * min(candidates.bit_count(), len(self._missing))
        if candidates.bit_count() < len(self._missing):
            gains = {cell: self._gain(cell) for cell in members(candidates)}
            most = max(gains.values())
            best = [cell for cell, gain in gains.items() if gain == most]
            return best[self._below(len(best))]
        held = ((self._holders[pair] & candidates, self._weights[pair]) for pair in self._missing)
        for digit in reversed(_sums(held)):
            candidates = candidates & digit or candidates
        start = self._below(candidates.bit_length())
        later = candidates >> start
        return start + (later & -later).bit_length() - 1

    def _gain(self, cell: int) -> int:
        return sum(map(self._weights.__getitem__, self._missing.intersection(self._of(cell))))

    def _below(self, limit: int) -> int:
        # Only random() is promised to stay the same from one Python to the next.
        return int(self._random.random() * limit)

    def _add(self, cell: int) -> None:
        self._losses[cell] = 0
        for pair in self._of(cell):
            covers = self._covers[pair]
            if not covers:
                self._missing.remove(pair)
                self._losses[cell] += self._weights[pair]
            elif len(covers) == 1:
                self._losses[min(covers)] -= self._weights[pair]
            covers.add(cell)

    def _remove(self, cell: int) -> None:
        del self._losses[cell]
        for pair in self._of(cell):
            covers = self._covers[pair]
            covers.remove(cell)
            if not covers:
                self._missing.add(pair)
            elif len(covers) == 1:
                self._losses[min(covers)] += self._weights[pair]


def members(bits: int) -> Iterator[int]:
    """The places of those that are set, the highest first."""
    while bits:
        yield (place := bits.bit_length() - 1)
        bits ^= 1 << place


def _sums(terms: Iterable[tuple[int, int]]) -> list[int]:
    """Adds each weight to its set of cells. Item n is the cells whose sum has bit n set."""
    digits = [0] * 32
    for cells, weight in terms:
        while cells and weight:
            place, carry = (weight & -weight).bit_length() - 1, cells
            weight &= weight - 1
            while carry:
                digits[place], carry = digits[place] ^ carry, digits[place] & carry
                place += 1
    return digits
