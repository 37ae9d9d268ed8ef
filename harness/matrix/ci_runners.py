"""Applies the `[[runner]]` rules, which say where a CI service runs a cell."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.matrix.selectors import selector_matches, written_facts
from harness.model.ci_runner import CiRunnerRule
from harness.model.matrix import Cell

_SYSTEM_BY_FAMILY = {"msvc": "windows", "clang-cl": "windows", "appleclang": "macos"}


class CiRunner(NamedTuple):
    """The machine on which a CI service runs a job, and whether the job only builds."""

    system: str
    labels: tuple[str, ...] | None
    """None stands for the service's hosted runner of that system."""
    image: str | None
    build_only: bool
    lacks_gpu: bool = False
    """If true, the job only builds because no rule gives it a runner that may have a GPU."""


def ci_runner_of(rules: Sequence[CiRunnerRule], cell: Cell) -> CiRunner:
    """Return the CI runner that the rules give a cell."""
    facts = written_facts(cell)
    system = _SYSTEM_BY_FAMILY.get(cell.compiler.family or "") or cell.backend.runner_system
    matching = [rule for rule in rules if selector_matches(rule.when, facts)]
    return _merged(matching, system, needs_gpu=cell.backend.has_device_code)


def general_ci_runner(rules: Sequence[CiRunnerRule]) -> CiRunner:
    """Return the CI runner for work that belongs to no cell, such as merging the results."""
    return _merged([rule for rule in rules if not rule.when], "linux", needs_gpu=False)


def _merged(rules: Sequence[CiRunnerRule], system: str, *, needs_gpu: bool) -> CiRunner:
    given = {name: v for rule in rules for name, v in vars(rule).items() if v is not None}
    lacks_gpu = needs_gpu and given.keys().isdisjoint({"labels", "build_only"})
    return CiRunner(
        system=given.get("system", system),
        labels=given.get("labels"),
        image=given.get("image"),
        build_only=given.get("build_only", lacks_gpu),
        lacks_gpu=lacks_gpu,
    )
