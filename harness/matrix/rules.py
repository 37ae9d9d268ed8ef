"""Applies a matrix's rules to a cell, or to one of its cases."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from harness.matrix.select.pairwise import members
from harness.matrix.selectors import (
    AxisFact,
    CellFacts,
    SelectorMatcher,
    as_written,
    selector_matches,
    without,
)
from harness.model.matrix import (
    BuildOptions,
    Cell,
    DeclaredDependency,
    Matrix,
    OverrideRule,
    Selector,
    TestRule,
    Value,
)
from harness.model.versions import satisfies


@dataclass(frozen=True, kw_only=True, eq=False)
class CellSettings:
    """What the rules give a cell. Cells that match the same ones share this very object."""

    settings: OverrideRule
    """The overrides that match, as one."""
    needed: Sequence[DeclaredDependency]


class CellRules:
    """The rules for cells."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._excludes = SelectorMatcher([rule.when for rule in matrix.excludes])
        self._rules: list[OverrideRule | DeclaredDependency] = [
            *matrix.overrides,
            *matrix.dependencies,
        ]
        self._settings = SelectorMatcher([rule.when for rule in self._rules])
        self._given = cache(self._gather)
        self._outline = cache(self._judge)
        self._below_floor = cache(self._floor)

    def exclusion(self, cell: Cell, facts: CellFacts) -> str | None:
        """Why the cell is excluded, as far as the facts go. An include is spared the excludes."""
        if not cell.included and (bits := self._excludes(facts)):
            return self._matrix.excludes[(bits & -bits).bit_length() - 1].reason
        return self._below_floor(facts["compiler"])

    def _floor(self, compiler: AxisFact) -> str | None:
        floor = self._matrix.minimum.get(compiler.family or "")
        if floor and compiler.version and satisfies(compiler.version, f">={floor}") is False:
            return (
                f"{compiler.family} {compiler.version} is below the minimum, {floor}. "
                f"To allow it, lower {compiler.family} under [minimum]."
            )
        return None

    def outline(self, cell: Cell, but: tuple[str, ...]) -> Hashable:
        """All that the rules can tell of a cell, those axes aside."""
        others = [pair for pair in cell.axes.items() if pair[0] not in but]
        return cell.included, cell.compiler.program, self._outline(*others)

    def _judge(self, *others: tuple[str, Value]) -> Hashable:
        facts = {axis: as_written(value) for axis, value in others}
        return tuple(facts), self._excludes.allowed(facts), self._settings.allowed(facts)

    def given(self, facts: CellFacts) -> CellSettings:
        return self._given(self._settings(facts))

    def _gather(self, bits: int) -> CellSettings:
        matching = [self._rules[bit] for bit in sorted(members(bits))]
        return CellSettings(
            settings=_merged([rule for rule in matching if isinstance(rule, OverrideRule)]),
            needed=[rule for rule in matching if isinstance(rule, DeclaredDependency)],
        )


def _merged(rules: Sequence[OverrideRule]) -> OverrideRule:
    """Later defines, variables and options win; flags add up."""
    options = (pair for rule in rules for pair in rule.options._asdict().items())
    return OverrideRule(
        defines={name: value for rule in rules for name, value in rule.defines.items()},
        env={name: value for rule in rules for name, value in rule.env.items()},
        flags=tuple(flag for rule in rules for flag in rule.flags),
        preset=next((rule.preset for rule in reversed(rules) if rule.preset), None),
        options=BuildOptions(**{name: value for name, value in options if value is not None}),
    )


class CaseRules:
    """The test rules of one binary in one cell. Asking for a case is cheap, as there are many."""

    def __init__(self, rules: Sequence[TestRule], facts: CellFacts, binary: str) -> None:
        facts = {**facts, "binary": AxisFact(binary)}
        self._rules = [
            rule for rule in rules if selector_matches(without(rule.when, "case"), facts)
        ]
        self.vary = any("case" in rule.when for rule in self._rules)
        self._by_case = SelectorMatcher([_only(rule.when, "case") for rule in self._rules])
        self._merged = cache(self._merge)
        self.common = self._merged(self._by_case({}))
        """The rules that select no case, as one."""

    def of(self, case: str | None) -> TestRule:
        """The rules that match, as one."""
        if case is None or not self.vary:
            return self.common
        return self._merged(self._by_case({"case": AxisFact(case)}))

    def _merge(self, bits: int) -> TestRule:
        merged = TestRule()
        for rule in (self._rules[bit] for bit in sorted(members(bits))):
            given = {name: value for name, value in vars(rule).items() if value is not None}
            merged = replace(merged, **{**given, "env": {**merged.env, **rule.env}})
        return merged


def _only(when: Selector, key: str) -> Selector:
    return {key: when[key]} if key in when else {}
