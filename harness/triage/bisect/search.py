"""The verdict of a probe, and binary searches that tolerate probes which give no answer."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import TypeVar

_T = TypeVar("_T")
_MOST_NEEDED = 4


class BisectVerdict(Enum):
    """Whether an experiment shows the failure that is being investigated."""

    GOOD = "good"
    BAD = "bad"
    """The experiment fails in the same way."""
    OTHER = "other"
    """The experiment fails in another way."""
    UNKNOWN = "unknown"
    """The experiment does not get far enough to show the failure."""


GOOD, BAD, OTHER, UNKNOWN = BisectVerdict


def narrow(good: int, bad: int, probe: Callable[[int], BisectVerdict]) -> tuple[int, int]:
    """Return the closest good and bad indices that it can find between these, in either order."""
    skipped: set[int] = set()
    while between := [n for n in range(min(good, bad) + 1, max(good, bad)) if n not in skipped]:
        middle = between[len(between) // 2]
        if (answer := probe(middle)) is GOOD:
            good = middle
        elif answer is BAD:
            bad = middle
        else:
            skipped.add(middle)
    return good, bad


def spread(count: int) -> Iterator[int]:
    """Yield every index below `count`: the last, the first, and then ever finer midpoints."""
    yield from dict.fromkeys((count - 1, 0) if count else ())
    gaps = [(0, count - 1)]
    for low, high in gaps:
        if high - low > 1:
            yield (middle := (low + high) // 2)
            gaps += [(low, middle), (middle, high)]


def minimal_subset(
    items: Sequence[_T], suffice: Callable[[Sequence[_T]], bool | None]
) -> list[_T] | None:
    """Return a few items that suffice together, given that all do and that an empty list does not.

    Return None if many are needed, or if `suffice` gives no answer.
    """
    found: list[_T] = []
    while items and len(found) < _MOST_NEEDED:
        few, enough = 0, len(items)
        while enough - few > 1:
            middle = (few + enough) // 2
            if (answer := suffice([*items[:middle], *found])) is None:
                return None
            few, enough = (few, middle) if answer else (middle, enough)
        found, items = [items[few], *found], items[:few]
        if suffice(found):
            return found
    return None
