"""Takes pairs out of a list of old things and a list of new ones, by a key or by likeness."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Set
from typing import TypeVar

_T = TypeVar("_T")
# Among thousands, each is measured only against so many of those before and after its own place.
_REACH = 50


def take_pairs(
    old: list[_T], new: list[_T], key: Callable[[_T], Hashable], rule: Callable[[_T, _T], bool]
) -> list[tuple[_T, _T]]:
    """Remove the pairs that have one key and meet a rule from both lists, and return them."""
    pairs = []
    for ours, theirs in _by_key(old, new, key):
        for a in ours:
            if (b := next((b for b in theirs if rule(old[a], new[b])), None)) is not None:
                theirs.remove(b)
                pairs.append((a, b))
    return _take(old, new, pairs)


def take_likest(
    old: list[_T], new: list[_T], key: Callable[[_T], Hashable], likeness: Callable[[_T, _T], float]
) -> list[tuple[_T, _T]]:
    """Remove as many pairs with one key as there are, the most alike first, and return them."""
    pairs = []
    for ours, theirs in _by_key(old, new, key):
        while ours and theirs:
            left, right = dict.fromkeys(ours), dict.fromkeys(theirs)
            near = [
                (a, b)
                for at, a in enumerate(ours)
                for b in theirs[max(0, at - _REACH) : at + _REACH]
            ]
            if len(near) > 1:
                near.sort(key=lambda pair: -likeness(old[pair[0]], new[pair[1]]))
            for a, b in near:
                if a in left and b in right:
                    del left[a], right[b]
                    pairs.append((a, b))
            ours, theirs = [*left], [*right]
    return _take(old, new, pairs)


def overlap(ours: Set[Hashable], theirs: Set[Hashable]) -> float:
    """Return the share of the members of two sets that both have."""
    shared = len(ours & theirs)
    return shared / (len(ours) + len(theirs) - shared) if shared else 0.0


def _by_key(
    old: list[_T], new: list[_T], key: Callable[[_T], Hashable]
) -> list[tuple[list[int], list[int]]]:
    """Return the positions in both lists that have each key. None is no key."""
    groups: defaultdict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, things in enumerate((old, new)):
        for at, each in enumerate(things):
            groups[key(each)][side].append(at)
    return [group for each, group in groups.items() if each is not None]


def _take(old: list[_T], new: list[_T], pairs: list[tuple[int, int]]) -> list[tuple[_T, _T]]:
    taken = [(old[a], new[b]) for a, b in sorted(pairs)]
    for side, things in enumerate((old, new)):
        paired = {pair[side] for pair in pairs}
        things[:] = (each for at, each in enumerate(things) if at not in paired)
    return taken
