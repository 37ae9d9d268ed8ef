"""The `when` of a rule: reading it, and matching it against what is known of a cell."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial, reduce
from itertools import starmap
from operator import and_
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from harness.matrix import values
from harness.matrix.document import Node
from harness.model.errors import suggest
from harness.model.matrix import DEFAULTS, Cell, CompilerRequest, Term, Value, When
from harness.model.versions import satisfies

_CLAUSE = rf"(?:[<>]=?|[=!~]=){values.VERSION}(?:\.\*)?"
_CASE_KEYS = ("binary", "case")


class Fact(NamedTuple):
    """A cell's value on one axis: its name as written, and what it is known to stand for."""

    name: str
    family: str | None = None
    version: str | None = None


Facts = Mapping[str, Fact]


def written_facts(cell: Cell) -> dict[str, Fact]:
    """What the matrix text alone says. Planning adds the real versions."""
    facts = {axis: as_written(value) for axis, value in {**DEFAULTS, **cell.axes}.items()}
    facts["compiler"] = Fact(facts["compiler"].name, cell.compiler.family, cell.compiler.version)
    facts["backend"] = Fact(facts["backend"].name, cell.backend_kind)
    if cell.backend_kind != "cuda":
        del facts["cuda"], facts["cuda_compiler"]
    return facts


@cache
def as_written(value: Value) -> Fact:
    name = str(value).lower()
    return Fact(name, version=name if re.fullmatch(values.VERSION, name) else None)


class Matcher:
    """Matches many selectors at once, and judges each value only once, for plans of many cells."""

    def __init__(self, selectors: Sequence[When]) -> None:
        self._selectors = selectors
        self._keys = list({key: None for when in selectors for key in when})
        self._allowing = cache(self._allowed_by)

    def __call__(self, facts: Facts) -> int:
        """A bit for each selector that matches, the first lowest."""
        matching = (1 << len(self._selectors)) - 1
        for key in self._keys:
            matching &= self._allowing(key, facts.get(key))
        return matching

    def allowed(self, facts: Facts) -> int:
        """A bit for each selector that these facts, which are not all, do not rule out."""
        return reduce(and_, starmap(self._allowing, facts.items()), -1)

    def _allowed_by(self, key: str, fact: Fact | None) -> int:
        known = {key: fact} if fact else {}
        narrowed = ({key: when[key]} if key in when else {} for when in self._selectors)
        return sum(matches(when, known) << bit for bit, when in enumerate(narrowed))


def matches(when: When, facts: Facts) -> bool:
    """True only where the facts are precise enough to be sure."""
    return all(
        key in facts and any(_holds(term, facts[key]) for term in terms)
        for key, terms in when.items()
    )


def _holds(term: Term, fact: Fact) -> bool:
    if term.alias == fact.name:
        return True
    pattern = term.pattern or "*"
    if pattern not in (fact.name, fact.family) and not fnmatchcase(fact.name, pattern):
        return False
    return not term.specifier or bool(fact.version and satisfies(fact.version, term.specifier))


@dataclass(frozen=True)
class Vocabulary:
    """What a selector may speak of, besides the built-in axes."""

    aliases: Mapping[str, CompilerRequest]
    own_axes: Mapping[str, Collection[str]]

    def read(self, node: Node, *, cases: bool = False) -> When:
        node.allow([*DEFAULTS, *self.own_axes, *(_CASE_KEYS if cases else ())])
        when = {}
        for key, selector in node.entries().items():
            when[key] = tuple(item.read(partial(self._term, key)) for item in selector.items())
            if not when[key]:
                selector.fail("an empty list selects nothing. Add a value, or remove the rule.")
        return when

    def _term(self, key: str, text: str) -> Term:
        if key in _CASE_KEYS:
            return Term(pattern=text)
        if comparison := re.fullmatch(r"([^<>=!~\[]*)([<>=!~].*)", text):
            return self._comparison(key, comparison[1].strip(), comparison[2])
        if wildcard := re.search(r"[*?\[]", text):
            start, kinds = text[: wildcard.start()].lower(), values.BACKEND_KINDS
            if key == "backend" and not any(k.startswith(start[: len(k)]) for k in kinds):
                raise ValueError(f"'{text}' can match no backend. {suggest(text, kinds)}")
            return Term(pattern=text.lower())
        if key == "compiler":
            return self._compiler(text)
        if key == "backend" and text.lower() in values.BACKEND_KINDS:
            return Term(pattern=text.lower())
        name = str(values.value(key, text)).lower()
        if key in self.own_axes and name not in self.own_axes[key]:
            raise ValueError(f"'{text}' is no value of {key}. {suggest(text, self.own_axes[key])}")
        if key in ("std", "cuda") and name[0].isdecimal():
            return Term(specifier=f"=={name}")
        return Term(pattern=name)

    def _compiler(self, text: str) -> Term:
        request = values.compiler(text, self.aliases, Path())
        if request.family and request.specifier:
            alias = request.name if request.versions else None
            return Term(pattern=request.family, specifier=request.specifier, alias=alias)
        return Term(pattern=request.name.lower())

    def _comparison(self, key: str, name: str, specifier: str) -> Term:
        if key not in ("compiler", "std", "cuda", *self.own_axes):
            raise ValueError(f"{key} has no versions to compare. Use a value, a glob or a list.")
        specifier = re.sub(r"\s", "", specifier)
        wrong = ValueError(
            f"'{name}{specifier}' is not a version specifier. "
            f"Write one like '{'gcc' if key == 'compiler' else ''}>=12,<14'."
        )
        if not re.fullmatch(rf"{_CLAUSE}(,{_CLAUSE})*", specifier) or (name and key != "compiler"):
            raise wrong
        try:
            SpecifierSet(specifier)
        except InvalidSpecifier:
            raise wrong from None
        named = self._compiler(name) if name else Term()
        both = ",".join(filter(None, [named.specifier, specifier]))
        return Term(pattern=named.pattern, specifier=both)
