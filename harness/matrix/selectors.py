"""Reads the `when` of a rule, and matches it against what is known about a cell."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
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
from harness.model.matrix import DEFAULTS, Cell, Value
from harness.model.selector import Selector, SelectorTerm
from harness.model.versions import satisfies, standard_rank

_CLAUSE = rf"(?:[<>]=?|[=!~]=){normalize.VERSION}(?:\.\*)?"
_WILDCARD = re.compile(r"[*?\[]")
_VERSIONED_AXES = ("std", "cmake", *SDK_VERSION_AXES)
CASE_KEYS = ("binary", "case")


class AxisValue(NamedTuple):
    """A cell's value on one axis: its name as written, and what it is known to stand for."""

    name: str
    family: str | None = None
    version: str | None = None

    @staticmethod
    @cache
    def as_written(value: Value) -> "AxisValue":
        """Return the fact that a value's text alone gives."""
        name = str(value).lower()
        return AxisValue(name, version=name if re.fullmatch(normalize.VERSION, name) else None)


CellFacts = Mapping[str, AxisValue]


def written_facts(cell: Cell) -> dict[str, AxisValue]:
    """Return what the matrix alone says about a cell. Planning adds the real versions later."""
    facts = {axis: AxisValue.as_written(value) for axis, value in {**DEFAULTS, **cell.axes}.items()}
    compiler, kind = cell.compiler, cell.backend_kind
    facts["compiler"] = AxisValue(facts["compiler"].name, compiler.family, compiler.version)
    facts["backend"] = AxisValue(facts["backend"].name, kind)
    if isinstance(std := cell.axes.get("std"), int):
        facts["std"] = AxisValue(str(std), version=str(standard_rank(std)))
    for name, axis in BACKEND_AXES.items():
        if axis.backend_kind != kind:
            del facts[name]
    return facts


class SelectorMatcher:
    """A matcher of many selectors at once, which tests each value only once to keep big plans
    quick.
    """

    def __init__(self, selectors: Sequence[Selector]) -> None:
        self._all = (1 << len(selectors)) - 1
        self._keys: defaultdict[str, _SelectorTermIndex] = defaultdict(_SelectorTermIndex)
        for bit, when in enumerate(selectors):
            for key, terms in when.items():
                self._keys[key].add(terms, 1 << bit)
        self._allowing = cache(self._allowed_by)

    def __call__(self, facts: CellFacts) -> int:
        """Return a bit for each selector that matches. The first selector has the lowest bit."""
        matching = self._all
        for key in self._keys:
            matching &= self._allowing(key, facts.get(key))
        return matching

    def allowed(self, facts: CellFacts) -> int:
        """Return a bit for each selector that these incomplete facts do not rule out."""
        return reduce(and_, starmap(self._allowing, facts.items()), -1)

    def _allowed_by(self, key: str, fact: AxisValue | None) -> int:
        if not (index := self._keys.get(key)):
            return self._all
        return self._all & ~index.constrained | (index.satisfied(fact) if fact else 0)


class _SelectorTermIndex:
    """The terms that selectors have on one key, each with a bit for every selector that has it.

    Plain names are looked up, or else a rule for each of many values would take quadratic time.
    """

    def __init__(self) -> None:
        self.constrained = 0
        self._names: defaultdict[str | None, int] = defaultdict(int)
        self._others: defaultdict[SelectorTerm, int] = defaultdict(int)

    def add(self, terms: Iterable[SelectorTerm], bit: int) -> None:
        self.constrained |= bit
        for term in terms:
            if term.pattern and not term.specifier and not has_wildcard(term.pattern):
                self._names[term.pattern] |= bit
            else:
                self._others[term] |= bit

    def satisfied(self, fact: AxisValue) -> int:
        """Return a bit for each selector that has a term which this fact meets."""
        named = self._names.get(fact.name, 0) | self._names.get(fact.family, 0)
        return reduce(or_, (bits for t, bits in self._others.items() if _holds(t, fact)), named)


def selector_matches(when: Selector, facts: CellFacts, *, but: Collection[str] = ()) -> bool:
    """Return whether the facts prove that a selector matches, ignoring its keys in `but`."""
    return all(
        key in but or (key in facts and any(_holds(term, facts[key]) for term in terms))
        for key, terms in when.items()
    )


def has_wildcard(text: str) -> bool:
    return bool(_WILDCARD.search(text))


def _holds(term: SelectorTerm, fact: AxisValue) -> bool:
    if term.alias == fact.name:
        return True
    pattern = term.pattern or "*"
    if pattern not in (fact.name, fact.family) and not fnmatchcase(fact.name, pattern):
        return False
    return not term.specifier or bool(fact.version and satisfies(fact.version, term.specifier))


@dataclass(frozen=True)
class SelectorReader:
    """A reader of `when` tables, which knows the matrix's aliases and user-defined axes."""

    aliases: normalize.CompilerAliases
    user_axes: Mapping[str, Mapping[str, str]]
    """This has the values of each user-defined axis, by `normalize.value_key`."""

    def read(self, node: TomlNode, *, cases: bool = False) -> Selector:
        """Read a `when` table. With `cases`, it may also select by binary and by case."""
        node.allow([*DEFAULTS, *self.user_axes, *(CASE_KEYS if cases else ())])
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
        with normalize.single_value(text):
            return [self._value(key, text.strip())]

    def _globs(self, key: str, text: str) -> list[str]:
        """Return the patterns that a glob stands for, since values have several spellings."""
        respelt, kinds = normalize.glob(key, text), BACKENDS
        start = _WILDCARD.split(respelt)[0]
        if key == "backend" and not any(kind.startswith(start[: len(kind)]) for kind in kinds):
            raise ValueError(f"'{text}' can match no backend. {suggest_spelling(text, kinds)}")
        aliases = [alias.name for alias in self.aliases.values()] if key == "compiler" else []
        names = [name.lower() for name in (*self.user_axes.get(key, {}).values(), *aliases)]
        # User-defined values match loosely only as a last resort, or `no-*` would match `normal`.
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
        if normalize.is_user_value(key, name):
            own = self.user_axes.get(key, {})
            if normalize.value_key(text) not in own:
                advice = suggest_spelling(text, own.values())
                raise ValueError(f"'{text}' is not a value of {key}. {advice}")
            name = own[normalize.value_key(text)].lower()
        elif key in _VERSIONED_AXES and name[0].isdecimal():
            return self._comparison(key, "", f"=={name}")
        return SelectorTerm(pattern=name)

    def _compiler(self, text: str) -> SelectorTerm:
        request = normalize.parse_compiler(text, self.aliases, Path())
        if request.family and request.specifier:
            alias = request.name if request.versions else None
            return SelectorTerm(pattern=request.family, specifier=request.specifier, alias=alias)
        return SelectorTerm(pattern=request.name.lower())

    def _comparison(self, key: str, name: str, specifier: str) -> SelectorTerm:
        """Read a comparison of versions, such as `gcc>=12,<14`."""
        if key not in ("compiler", *_VERSIONED_AXES, *self.user_axes):
            raise ValueError(f"{key} has no versions to compare. Use a value, a glob or a list.")
        specifier = re.sub(r"\s", "", specifier)
        if key == "std":
            name, specifier = map(normalize.without_std_prefix, (name, specifier))
            specifier = re.sub(r"\d+", lambda std: str(standard_rank(int(std[0][:9]))), specifier)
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
