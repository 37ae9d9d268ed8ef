"""Finds a few cells that between them have every pair of values that any cell has.

Rules can allow or forbid any single cell, so this is a set cover over the given cells. It starts
greedily, then swaps cells, and gives more weight to the pairs that keep being missed. A set of
cells is an integer with a bit for each cell, so that one operation handles all of them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations, product
from random import Random

from harness.model.matrix import Cell, Value

# Effort is counted in pairs examined, not in seconds, so that every host gives the same answer.
_EFFORT = 100_000


def pairwise_cover(ready: Sequence[Cell], unavailable: Sequence[Cell] = ()) -> set[str]:
    """Return the ids of the includes, and of enough other cells to cover the remaining pairs.

    An unavailable cell is chosen only for pairs that no ready cell has.
    """
    cells = [*ready, *unavailable]
    pairs = _ValuePairIndex(cells)
    kept: list[int] = []
    for tier in (range(len(ready)), range(len(ready), len(cells))):
        kept += [cell for cell in tier if cells[cell].included]
        had = {pair for cell in kept for pair in pairs.of(cell)}
        among = (1 << tier.stop) - (1 << tier.start)
        holders = {pair: among & held for pair, held in enumerate(pairs.holders) if pair not in had}
        kept += _SetCoverSearch(pairs, {p: held for p, held in holders.items() if held}).smallest()
    return {cells[cell].id for cell in kept}


class _ValuePairIndex:
    """An index that numbers each pair of axis values, and knows which cells have it.

    Not having an axis counts as a value of that axis. For a backend's own axes this adds no pairs
    to cover, since the backend decides whether a cell has them.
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
        """For each pair, this is the set of cells that have it."""
        self.side: list[int] = []
        """For each pair, this is the number of its combination of two axes."""
        values = [_holders(column) for column in self._columns]
        for side, (left, right) in enumerate(self._sides):
            for (a, with_a), (b, with_b) in product(values[left].items(), values[right].items()):
                if both := with_a & with_b:
                    self._numbers[side, a, b] = len(self.holders)
                    self.holders.append(both)
                    self.side.append(side)

    def of(self, cell: int) -> Iterator[int]:
        """Return the numbers of the pairs that a cell has."""
        row = [column[cell] for column in self._columns]
        return (self._numbers[side, row[a], row[b]] for side, (a, b) in enumerate(self._sides))


def _holders(column: Sequence[Value | None]) -> dict[Value | None, int]:
    """Return the set of cells that have each value of one axis."""
    found: dict[Value | None, int] = defaultdict(int)
    for cell, value in enumerate(column):
        found[value] |= 1 << cell
    return found


class _SetCoverSearch:
    """A local search for a small set of cells that covers some pairs of values.

    `holders` maps each pair to cover to the set of cells that may be chosen for it.
    """

    def __init__(self, pairs: _ValuePairIndex, holders: dict[int, int]) -> None:
        self._holders = holders
        self._of = cache(lambda cell: [pair for pair in pairs.of(cell) if pair in holders])
        # No cell has two pairs of the same two axes, which gives a lower bound for the cover.
        self._floor = max(Counter(pairs.side[pair] for pair in holders).values(), default=0)
        self._missing = set(holders)
        self._weights = dict.fromkeys(holders, 1)
        self._covers: dict[int, set[int]] = {pair: set() for pair in holders}
        self._losses: dict[int, int] = {}
        """For each chosen cell, oldest first, this is the weight of the pairs that only it has."""
        self._random = Random(0)
        self._effort = 0

    def smallest(self) -> list[int]:
        """Return the smallest cover that the search finds within its limit on effort."""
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
        """Swap the least useful cell for one that has a random missing pair. Return the new one."""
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
        """Return the candidate whose missing pairs weigh most.

        It loops over the candidates or over the missing pairs, whichever are fewer.
        """
        self._effort += 2 * min(candidates.bit_count(), len(self._missing))
        if candidates.bit_count() < len(self._missing):
            gains = {cell: self._gain(cell) for cell in set_bits(candidates)}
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


def set_bits(bits: int) -> Iterator[int]:
    """Yield the positions of the bits that are set, the highest first."""
    while bits:
        yield (place := bits.bit_length() - 1)
        bits ^= 1 << place


def _sums(terms: Iterable[tuple[int, int]]) -> list[int]:
    """Add each weight to every cell in its set. Item n is the cells whose sum has bit n set."""
    digits = [0] * 32
    for cells, weight in terms:
        while cells and weight:
            place, carry = (weight & -weight).bit_length() - 1, cells
            weight &= weight - 1
            while carry:
                digits[place], carry = digits[place] ^ carry, digits[place] & carry
                place += 1
    return digits
