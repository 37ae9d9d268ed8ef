"""The `when` of a rule: reading it, and matching it against what is known of a cell."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial, reduce
from itertools import chain, starmap
from operator import and_, or_
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from harness.backends import BACKEND_AXES, BACKENDS, SDK_VERSION_AXES
from harness.matrix.config import normalize
from harness.matrix.config.document import TomlNode
from harness.model.errors import suggest_spelling
from harness.model.matrix import DEFAULTS, Cell, CompilerRequest, Selector, SelectorTerm, Value
from harness.model.versions import satisfies

_CLAUSE = rf"(?:[<>]=?|[=!~]=){normalize.VERSION}(?:\.\*)?"
_WILDCARD = re.compile(r"[*?\[]")
CASE_KEYS = ("binary", "case")


class AxisFact(NamedTuple):
    """A cell's value on one axis: its name as written, and what it is known to stand for."""

    name: str
    family: str | None = None
    version: str | None = None


CellFacts = Mapping[str, AxisFact]


def written_facts(cell: Cell) -> dict[str, AxisFact]:
    """What the matrix text alone says. Planning adds the real versions."""
    facts = {axis: as_written(value) for axis, value in {**DEFAULTS, **cell.axes}.items()}
    facts["compiler"] = AxisFact(
        facts["compiler"].name, cell.compiler.family, cell.compiler.version
    )
    facts["backend"] = AxisFact(facts["backend"].name, kind := cell.backend_kind)
    for name, axis in BACKEND_AXES.items():
        if axis.backend_kind != kind:
            del facts[name]
    return facts


@cache
def as_written(value: Value) -> AxisFact:
    name = str(value).lower()
    return AxisFact(name, version=name if re.fullmatch(normalize.VERSION, name) else None)


class SelectorMatcher:
    """Matches many selectors at once, and judges each value only once, for plans of many cells."""

    def __init__(self, selectors: Sequence[Selector]) -> None:
        self._all = (1 << len(selectors)) - 1
        self._keys: defaultdict[str, _Key] = defaultdict(_Key)
        for bit, when in enumerate(selectors):
            for key, terms in when.items():
                self._keys[key].add(terms, 1 << bit)
        self._allowing = cache(self._allowed_by)

    def __call__(self, facts: CellFacts) -> int:
        """A bit for each selector that matches, the first lowest."""
        matching = self._all
        for key in self._keys:
            matching &= self._allowing(key, facts.get(key))
        return matching

    def allowed(self, facts: CellFacts) -> int:
        """A bit for each selector that these facts, which are not all, do not rule out."""
        return reduce(and_, starmap(self._allowing, facts.items()), -1)

    def _allowed_by(self, key: str, fact: AxisFact | None) -> int:
        if not (on := self._keys.get(key)):
            return self._all
        return self._all & ~on.asking | (on.satisfied(fact) if fact else 0)


class _Key:
    """The terms on one key, each with a bit for every selector that has it.

    Plain names are looked up, or a rule for each of many values would cost their square.
    """

    def __init__(self) -> None:
        self.asking = 0
        self._names: defaultdict[str | None, int] = defaultdict(int)
        self._others: defaultdict[SelectorTerm, int] = defaultdict(int)

    def add(self, terms: Iterable[SelectorTerm], bit: int) -> None:
        self.asking |= bit
        for term in terms:
            if term.pattern and not term.specifier and not has_wildcard(term.pattern):
                self._names[term.pattern] |= bit
            else:
                self._others[term] |= bit

    def satisfied(self, fact: AxisFact) -> int:
        named = self._names.get(fact.name, 0) | self._names.get(fact.family, 0)
        return reduce(or_, (bits for t, bits in self._others.items() if _holds(t, fact)), named)


def selector_matches(when: Selector, facts: CellFacts) -> bool:
    """True only where the facts are precise enough to be sure."""
    return all(
        key in facts and any(_holds(term, facts[key]) for term in terms)
        for key, terms in when.items()
    )


def without(when: Selector, *keys: str) -> Selector:
    return {key: terms for key, terms in when.items() if key not in keys}


def has_wildcard(text: str) -> bool:
    return bool(_WILDCARD.search(text))


def _holds(term: SelectorTerm, fact: AxisFact) -> bool:
    if term.alias == fact.name:
        return True
    pattern = term.pattern or "*"
    if pattern not in (fact.name, fact.family) and not fnmatchcase(fact.name, pattern):
        return False
    return not term.specifier or bool(fact.version and satisfies(fact.version, term.specifier))


@dataclass(frozen=True)
class SelectorReader:
    """What a selector may speak of, besides the built-in axes."""

    aliases: Mapping[str, CompilerRequest]
    own_axes: Mapping[str, Mapping[str, str]]
    """The values of each, by `values.own_key`."""

    def read(self, node: TomlNode, *, cases: bool = False) -> Selector:
        node.allow([*DEFAULTS, *self.own_axes, *(CASE_KEYS if cases else ())])
        when = {}
        for key, selector in node.entries().items():
            terms = (item.read(partial(self._terms, key)) for item in selector.items())
            when[key] = tuple(dict.fromkeys(chain.from_iterable(terms)))
            if not when[key]:
                selector.fail("an empty list selects nothing. Add a value, or remove the rule.")
        return when

    def _terms(self, key: str, text: str) -> list[SelectorTerm]:
        if key in CASE_KEYS:
            if not text:
                raise ValueError("an empty name selects nothing. Write '*' for all.")
            return [SelectorTerm(pattern=text)]
        if comparison := re.fullmatch(r"([^<>=!~\[]*)([<>=!~].*)", text):
            return [self._comparison(key, comparison[1].strip(), comparison[2])]
        if has_wildcard(text):
            return [SelectorTerm(pattern=glob) for glob in self._globs(key, text.strip().lower())]
        with normalize.as_one(text):
            return [self._value(key, text.strip())]

    def _globs(self, key: str, text: str) -> list[str]:
        respelt, kinds = normalize.glob(key, text), BACKENDS
        start = _WILDCARD.split(respelt)[0]
        if key == "backend" and not any(kind.startswith(start[: len(kind)]) for kind in kinds):
            raise ValueError(f"'{text}' can match no backend. {suggest_spelling(text, kinds)}")
        aliases = [alias.name for alias in self.aliases.values()] if key == "compiler" else []
        names = [name.lower() for name in (*self.own_axes.get(key, {}).values(), *aliases)]
        # The user's words match loosely only if need be, or `no-*` would take in `normal`.
        if any(fnmatchcase(name, text) for name in names):
            return [text]
        loosely = [name for name in names if fnmatchcase(normalize.squeezed(name), respelt)]
        return [text, respelt, *loosely]

    def _value(self, key: str, text: str) -> SelectorTerm:
        if key == "compiler":
            return self._compiler(text)
        if key == "backend" and normalize.squeezed(text) in BACKENDS:
            return SelectorTerm(pattern=normalize.squeezed(text))
        name = str(normalize.value(key, text)).lower()
        if own := self.own_axes.get(key):
            if normalize.own_key(text) not in own:
                raise ValueError(
                    f"'{text}' is no value of {key}. {suggest_spelling(text, own.values())}"
                )
            name = own[normalize.own_key(text)].lower()
        if key in ("std", *SDK_VERSION_AXES) and name[0].isdecimal():
            return SelectorTerm(specifier=f"=={name}")
        return SelectorTerm(pattern=name)

    def _compiler(self, text: str) -> SelectorTerm:
        request = normalize.parse_compiler(text, self.aliases, Path())
        if request.family and request.specifier:
            alias = request.name if request.versions else None
            return SelectorTerm(pattern=request.family, specifier=request.specifier, alias=alias)
        return SelectorTerm(pattern=request.name.lower())

    def _comparison(self, key: str, name: str, specifier: str) -> SelectorTerm:
        if key not in ("compiler", "std", *SDK_VERSION_AXES, *self.own_axes):
            raise ValueError(f"{key} has no versions to compare. Use a value, a glob or a list.")
        specifier = re.sub(r"\s", "", specifier)
        if key == "std":
            name, specifier = map(normalize.without_std_prefix, (name, specifier))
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
        named = self._compiler(name) if name else SelectorTerm()
        both = ",".join(filter(None, [named.specifier, specifier]))
        return SelectorTerm(pattern=named.pattern, specifier=both)
