"""Applies a matrix's rules to a cell, or to one of its cases."""

from dataclasses import replace

from harness.matrix.selectors import Fact, Facts, matches
from harness.model.matrix import DEFAULTS, Cell, Matrix, Override, TestRule
from harness.model.versions import satisfies


def exclusion(matrix: Matrix, cell: Cell, facts: Facts) -> str | None:
    """Why the cell is excluded, as far as the facts go. An include is spared the excludes."""
    for rule in () if cell.included else matrix.excludes:
        if matches(rule.when, facts):
            return rule.reason
    compiler = facts["compiler"]
    floor = matrix.minimum.get(compiler.family or "")
    if floor and compiler.version and satisfies(compiler.version, f">={floor}") is False:
        return (
            f"{compiler.family} {compiler.version} is below the minimum, {floor}. "
            f"To allow it, lower {compiler.family} under [minimum]."
        )
    return None


def idle_axes(matrix: Matrix, cell: Cell) -> tuple[str, ...]:
    """A note for each axis of the user's that the id claims, but that no rule gives an effect."""
    selected = {axis for rule in matrix.overrides for axis in rule.when}
    selected |= {axis for rule in matrix.tests for axis in rule.when}
    return tuple(
        f"the axis {axis} changes nothing. Select on it in an [[override]] or a [[tests]] rule."
        for axis in cell.axes
        if axis not in DEFAULTS and axis not in selected
    )


def build_settings(matrix: Matrix, facts: Facts) -> Override:
    """The overrides that match, as one. Later defines and variables win; flags add up."""
    rules = [rule for rule in matrix.overrides if matches(rule.when, facts)]
    return Override(
        defines={name: value for rule in rules for name, value in rule.defines.items()},
        env={name: value for rule in rules for name, value in rule.env.items()},
        flags=tuple(flag for rule in rules for flag in rule.flags),
    )


def case_settings(matrix: Matrix, facts: Facts, binary: str, case: str | None) -> TestRule:
    """The test rules that match, as one. With no case, rules on cases do not match."""
    facts = {**facts, "binary": Fact(binary), **({"case": Fact(case)} if case else {})}
    merged = TestRule()
    for rule in matrix.tests:
        if matches(rule.when, facts):
            given = {name: value for name, value in vars(rule).items() if value is not None}
            given["env"] = {**merged.env, **rule.env}
            merged = replace(merged, **given)
    return merged
