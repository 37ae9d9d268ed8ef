"""The `[[runner]]` rules, which say where a CI service runs a cell."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from harness.matrix.config.document import TomlNode
from harness.matrix.config.normalize import one_of
from harness.matrix.selectors import SelectorReader, selector_matches, written_facts
from harness.model.matrix import Cell, CiRunnerRule

SYSTEMS = ("linux", "windows", "macos")
_NATIVE = {"msvc": "windows", "clang-cl": "windows", "appleclang": "macos"}


class CiRunner(NamedTuple):
    system: str
    labels: tuple[str, ...] | None
    """None for the service's own runner of that system."""
    image: str | None
    build_only: bool
    lacks_gpu: bool = False
    """It only builds because no rule gives it a runner that could have the device."""


def runner_rule(node: TomlNode, vocabulary: SelectorReader) -> CiRunnerRule:
    labels = node["labels"]
    if labels and not labels.items():
        labels.fail("no runner is chosen by no label. Add one, or remove the key.")
    return CiRunnerRule(
        when=vocabulary.read(node["when"]),
        labels=tuple(label.read(_name) for label in labels.items()) if labels else None,
        image=node["image"].optional(_name),
        system=node["system"].optional(one_of("system", SYSTEMS)),
        build_only=node["build_only"].switch(),
    )


def _name(text: str) -> str:
    if not re.fullmatch(r"\S.{0,254}", text) or not text.isprintable():
        raise ValueError(f"{text[:40]!r} is not a name. Give one line of 1 to 255 characters.")
    return text


def ci_runner_of(rules: Sequence[CiRunnerRule], cell: Cell) -> CiRunner:
    facts = written_facts(cell)
    system = _NATIVE.get(cell.compiler.family or "") or cell.backend.runner_system
    matching = [rule for rule in rules if selector_matches(rule.when, facts)]
    return _merged(matching, system, needs_gpu=cell.backend.has_device_code)


def general_ci_runner(rules: Sequence[CiRunnerRule]) -> CiRunner:
    """For work that belongs to no cell."""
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
