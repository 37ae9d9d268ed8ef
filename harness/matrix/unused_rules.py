"""Notes on what a matrix says to no effect, which is most often a slip."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain, islice

from harness.matrix.selectors import (
    CASE_KEYS,
    AxisFact,
    CellFacts,
    has_wildcard,
    selector_matches,
    without,
)
from harness.model.errors import suggest_spelling
from harness.model.matrix import DEFAULTS, Matrix, Selector, TestRule

# The nearest spelling takes a look at every name, and a cell may have very many.
_MOST_NOTES = 10

_Miss = tuple[int, str, Iterable[str]]
"""A rule's number, a name in it that matches nothing, and the names that there are."""


def unused_axis_notes(matrix: Matrix, names: Iterable[str]) -> tuple[str, ...]:
    """For each axis of the user's that the id claims, but that no rule gives an effect."""
    return tuple(
        f"the axis {axis} changes nothing. Select on it in an [[override]] or a [[tests]] rule."
        for axis in names
        if axis not in DEFAULTS and axis not in matrix.effective_axes
    )


def unmatched_binary_notes(
    rules: Sequence[TestRule], facts: CellFacts, names: Collection[str]
) -> Iterator[str]:
    """For each name under `binary` that is none of this cell's."""
    known = dict.fromkeys(names)
    misses = (
        (number, written, known)
        for number, when in _selecting("binary", rules, facts)
        for written in _unmatched(when, "binary", [known])
    )
    return _notes("binary", misses if known else iter(()))


def unmatched_case_notes(
    rules: Sequence[TestRule], facts: CellFacts, listed: Mapping[str, Collection[str] | None]
) -> Iterator[str]:
    """For each name under `case`. `listed` has None for a binary whose cases are not known."""

    def misses() -> Iterator[_Miss]:
        for number, when in _selecting("case", rules, facts):
            wider = without(when, "case")
            chosen = [
                listed[b]
                for b in listed
                if selector_matches(wider, {**facts, "binary": AxisFact(b)})
            ]
            known = [each for each in chosen if each is not None]
            if known and len(known) == len(chosen):
                for written in _unmatched(when, "case", known):
                    yield number, written, chain(*known)

    return _notes("case", misses())


def _selecting(
    key: str, rules: Sequence[TestRule], facts: CellFacts
) -> Iterator[tuple[int, Selector]]:
    """The rules that select on this key, and are meant for this cell."""
    for number, rule in enumerate(rules, 1):
        if key in rule.when and selector_matches(without(rule.when, *CASE_KEYS), facts):
            yield number, rule.when


def _unmatched(when: Selector, key: str, groups: Sequence[Collection[str]]) -> Iterator[str]:
    for written in (term.pattern or "*" for term in when[key]):
        candidates = chain(*groups) if has_wildcard(written) else ()
        is_named = any(written in names for names in groups)
        if not (is_named or any(fnmatchcase(name, written) for name in candidates)):
            yield written


def _notes(key: str, misses: Iterator[_Miss]) -> Iterator[str]:
    for number, written, known in islice(misses, _MOST_NOTES):
        names = list(known)
        advice = (
            suggest_spelling(written, names)
            if names
            else "Its tests run whole, so select by binary."
        )
        yield f"tests[{number}] matches no {key}: '{written}'. {advice}"
    if more := sum(1 for _ in misses):
        yield f"and {more} more in [[tests]] rules match no {key}"
