"""Tells which programs the [[tests]] rules ask for by name."""

from collections.abc import Iterable

from harness.matrix.selectors import AxisValue, CellFacts, selector_matches
from harness.model.matrix import TestRule


def names_program_to_run(rules: Iterable[TestRule], facts: CellFacts, name: str) -> bool:
    """Return whether a rule with `run = true` selects this binary by its name or a part of it.

    A rule for all binaries does not count, since most programs of a project are not tests.
    """
    return any(
        any(term.pattern != "*" for term in rule.when.get("binary", ()))
        and selector_matches(rule.when, {**facts, "binary": AxisValue(name)})
        for rule in rules
        if rule.run
    )
