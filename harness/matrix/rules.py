"""Applies a matrix's rules to a cell, or to one of its cases."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from harness.matrix.select.pairwise import set_bits
from harness.matrix.selectors import AxisValue, CellFacts, SelectorMatcher, selector_matches
from harness.model import matrix as model
from harness.model.steps import ProjectStep
from harness.model.versions import satisfies


@dataclass(frozen=True, kw_only=True, eq=False)
class CellSettings:
    """The overrides, dependencies and steps that apply to a cell.

    Cells that match the same rules share one object, so it can be a cache key.
    """

    settings: model.OverrideRule
    """This is all the matching overrides, merged into one."""
    needed: Sequence[model.DeclaredDependency]
    steps: tuple[ProjectStep, ...] = ()


class CellRules:
    """A matrix's excludes, minimum versions, overrides and dependencies, indexed for its cells."""

    def __init__(self, matrix: model.Matrix) -> None:
        self._matrix = matrix
        self._excludes = SelectorMatcher([rule.when for rule in matrix.excludes])
        self._rules = matrix.overrides + matrix.dependencies + matrix.steps
        self._settings = SelectorMatcher([rule.when for rule in self._rules])
        self._given = cache(self._settings_of)
        self._outline = cache(self._outline_of)
        self._below_minimum = cache(self._check_minimum)

    def exclusion(self, cell: model.Cell, facts: CellFacts) -> str | None:
        """Return why the matrix's own rules exclude a cell that has these facts, or None.

        A cell from an [[include]] is not subject to [[exclude]] rules.
        """
        if not cell.included and (bits := self._excludes(facts)):
            return self._matrix.excludes[(bits & -bits).bit_length() - 1].reason
        is_default = facts["compiler"].family in self._matrix.default_minimums
        return None if is_default else self._below_minimum(facts["compiler"])

    def exclusion_by_default(self, facts: CellFacts) -> str | None:
        """Return why a minimum version that the user did not choose excludes a cell, or None."""
        is_default = facts["compiler"].family in self._matrix.default_minimums
        return self._below_minimum(facts["compiler"]) if is_default else None

    def _check_minimum(self, compiler: AxisValue) -> str | None:
        family, version = compiler.family or "", compiler.version
        floor = self._matrix.minimum.get(family)
        if not (floor and version and satisfies(version, f">={floor}") is False):
            return None
        line = f'{family} = "{".".join(version.split(".")[:2])}"'
        return (
            f"{family} {version} is below the minimum, {floor}. "
            f"To allow it, write {line} under [minimum] in the matrix file."
        )

    def outline(self, cell: model.Cell, but: tuple[str, ...]) -> Hashable:
        """Return a key that is equal for cells which the rules treat alike, ignoring the axes
        `but`.
        """
        others = [pair for pair in cell.axes.items() if pair[0] not in but]
        return cell.included, cell.compiler.program, self._outline(*others)

    def _outline_of(self, *others: tuple[str, model.Value]) -> Hashable:
        facts = {axis: AxisValue.as_written(value) for axis, value in others}
        return tuple(facts), self._excludes.allowed(facts), self._settings.allowed(facts)

    def given(self, facts: CellFacts) -> CellSettings:
        """Return the settings for a cell that has these facts."""
        return self._given(self._settings(facts))

    def _settings_of(self, bits: int) -> CellSettings:
        matching = [self._rules[bit] for bit in sorted(set_bits(bits))]
        return CellSettings(
            settings=_merged([rule for rule in matching if isinstance(rule, model.OverrideRule)]),
            needed=[rule for rule in matching if isinstance(rule, model.DeclaredDependency)],
            steps=tuple(rule for rule in matching if isinstance(rule, ProjectStep)),
        )


def _merged(rules: Sequence[model.OverrideRule]) -> model.OverrideRule:
    """Merge overrides into one. Flags add up, and for any other setting the later rule wins."""
    options = (pair for rule in rules for pair in rule.options._asdict().items())
    backwards = rules[::-1]
    return model.OverrideRule(
        defines={name: value for rule in rules for name, value in rule.defines.items()},
        env={name: value for rule in rules for name, value in rule.env.items()},
        flags=tuple(flag for rule in rules for flag in rule.flags),
        c_flags=tuple(flag for rule in rules for flag in rule.c_flags),
        cuda_flags=tuple(flag for rule in rules for flag in rule.cuda_flags),
        link_flags=tuple(flag for rule in rules for flag in rule.link_flags),
        preset=next((rule.preset for rule in backwards if rule.preset), None),
        generator=next((rule.generator for rule in backwards if rule.generator), None),
        targets=next((rule.targets for rule in backwards if rule.targets is not None), None),
        force_std=next((rule.force_std for rule in backwards if rule.force_std is not None), None),
        debug_information=any(rule.debug_information for rule in rules),
        options=model.BuildOptions(**{name: value for name, value in options if value is not None}),
        checks=_merged_checks([rule.checks for rule in rules]),
    )


def _merged_checks(rules: Sequence[model.CheckSettings]) -> model.CheckSettings:
    """Merge the settings of checks. Globs add up, and for the lists the later rule wins."""
    return model.CheckSettings(
        names=next((rule.names for rule in rules[::-1] if rule.names is not None), None),
        requested=tuple(name for rule in rules for name in rule.requested),
        consumers=next((r.consumers for r in rules[::-1] if r.consumers is not None), None),
        added_headers=tuple(glob for rule in rules for glob in rule.added_headers),
        skipped_headers=tuple(glob for rule in rules for glob in rule.skipped_headers),
    )


class CaseRules:
    """The [[tests]] rules for one binary in one cell, with a quick look-up for each case."""

    def __init__(self, rules: Sequence[model.TestRule], facts: CellFacts, binary: str) -> None:
        facts = {**facts, "binary": AxisValue(binary)}
        self._rules = [rule for rule in rules if selector_matches(rule.when, facts, but=["case"])]
        cases = [{"case": each.when["case"]} if "case" in each.when else {} for each in self._rules]
        self.vary = any(cases)
        """If true, some rule selects by case, so the binary's cases may have different settings."""
        self._by_case = SelectorMatcher(cases)
        self._merged = cache(self._merge)
        self.common = self._merged(self._by_case({}))
        """This is all the rules that do not select by case, merged into one."""

    def of(self, case: str | None) -> model.TestRule:
        """Return the rules that match a case, merged into one. None stands for the whole binary."""
        if case is None or not self.vary:
            return self.common
        return self._merged(self._by_case({"case": AxisValue(case)}))

    def _merge(self, bits: int) -> model.TestRule:
        merged = model.TestRule()
        for rule in (self._rules[bit] for bit in sorted(set_bits(bits))):
            given = {name: value for name, value in vars(rule).items() if value is not None}
            merged = replace(merged, **{**given, "env": {**merged.env, **rule.env}})
        return merged
