"""Makes notes about axes and rules that have no effect, which is usually a mistake."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import chain, islice

from harness.matrix.selectors import (
    CASE_KEYS,
    AxisValue,
    CellFacts,
    has_wildcard,
    selector_matches,
    written_facts,
)
from harness.model.errors import suggest_spelling
from harness.model.matrix import DEFAULTS, Cell, Matrix, TestRule
from harness.model.selector import Selector, SelectorTerm

# Finding the nearest spelling compares every name, and a cell may have very many.
_MOST_NOTES = 10

_Miss = tuple[int, str, Iterable[str]]
"""This is a rule's number, a name in the rule that matches nothing, and the names that exist."""


def unused_axis_notes(matrix: Matrix, names: Iterable[str]) -> tuple[str, ...]:
    """Return a note for each of these user-defined axes to which no rule gives an effect."""
    return tuple(
        f"the axis {axis} changes nothing. Select on it in an [[override]] or a [[tests]] rule."
        for axis in names
        if axis not in DEFAULTS and axis not in matrix.effective_axes
    )


def unmatched_when_notes(cells: Sequence[Cell], whens: Mapping[str, Selector]) -> Iterator[str]:
    """Yield a note for each rule, by its name, that asks for a value which no cell can have."""

    @cache
    def values_on(axis: str) -> set[AxisValue]:
        examples = {(cell.axes.get(axis), cell.backend_kind): cell for cell in cells}.values()
        return {facts[axis] for facts in map(written_facts, examples) if axis in facts}

    def may_match(axis: str, terms: Sequence[SelectorTerm]) -> bool:
        # Only a plan knows a compiler's family and the real versions.
        is_open = any(term.specifier or term.alias for term in terms)
        is_open |= axis == "compiler" and not all(value.family for value in values_on(axis))
        when = {axis: tuple(terms)}
        return is_open or any(selector_matches(when, {axis: value}) for value in values_on(axis))

    for name, when in whens.items():
        for axis in [axis for axis, terms in when.items() if not may_match(axis, terms)][:1]:
            values = (
                ", ".join(sorted({value.name for value in values_on(axis)})[:_MOST_NOTES]) or "none"
            )
            yield f"{name} applies to no cell. Check its `when`: the cells' {axis} is {values}"


def unmatched_binary_notes(
    rules: Sequence[TestRule], facts: CellFacts, names: Collection[str]
) -> Iterator[str]:
    """Yield a note for each `binary` in a rule that matches none of this cell's binaries."""
    known = dict.fromkeys(names)
    misses = (
        (number, written, known)
        for number, when in _selecting("binary", rules, facts).items()
        for written in _unmatched(when, "binary", [known])
    )
    return _notes("binary", misses if known else iter(()))


def unmatched_case_notes(
    rules: Sequence[TestRule], facts: CellFacts, listed: Mapping[str, Collection[str] | None]
) -> Iterator[str]:
    """Yield a note for each `case` in a rule that matches none of this cell's cases.

    `listed` has the cases of each binary, or None if they are not known.
    """

    def selects(when: Selector, binary: str) -> bool:
        return selector_matches(when, {**facts, "binary": AxisValue(binary)}, but=["case"])

    def misses() -> Iterator[_Miss]:
        for number, when in _selecting("case", rules, facts).items():
            chosen = [cases for binary, cases in listed.items() if selects(when, binary)]
            known = [each for each in chosen if each is not None]
            if known and len(known) == len(chosen):
                for written in _unmatched(when, "case", known):
                    yield number, written, chain(*known)

    return _notes("case", misses())


def _selecting(key: str, rules: Sequence[TestRule], facts: CellFacts) -> dict[int, Selector]:
    """Return the selector of each rule that selects on this key in this cell, by its number."""
    keyed = ((number, rule.when) for number, rule in enumerate(rules, 1) if key in rule.when)
    return {number: when for number, when in keyed if selector_matches(when, facts, but=CASE_KEYS)}


def _unmatched(when: Selector, key: str, groups: Sequence[Collection[str]]) -> Iterator[str]:
    """Yield the selector's patterns on this key that match no name in any group."""
    for written in (term.pattern or "*" for term in when[key]):
        candidates = chain(*groups) if has_wildcard(written) else ()
        is_named = any(written in names for names in groups)
        if not (is_named or any(fnmatchcase(name, written) for name in candidates)):
            yield written


def _notes(key: str, misses: Iterator[_Miss]) -> Iterator[str]:
    for number, written, known in islice(misses, _MOST_NOTES):
        advice = "The binary's cases are not run separately, so select by binary."
        if names := list(known):
            advice = suggest_spelling(written, names)
        yield f"tests[{number}] matches no {key}: '{written}'. {advice}"
    if more := sum(1 for _ in misses):
        yield f"and {more} more in [[tests]] rules match no {key}"
