"""Writes another generator's graph as a ninja manifest, so that ninja can answer questions on it.

Such a manifest is only ever read by ninja's tools. Nothing is built from it.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

CUSTOM_RULE = "CUSTOM_COMMAND"
# ninja has no escape for the first ones, and the last stands for bytes that were not UTF-8.
_UNWRITABLE = re.compile("[|\x00-\x1f\ufffd]")


@dataclass(kw_only=True)
class ManifestEdge:
    """One step of a build, or a name for several files if it has no command."""

    output: str
    inputs: list[str] = field(default_factory=list)
    order_only: list[str] = field(default_factory=list)
    command: str = ""
    rule: str = CUSTOM_RULE


def is_nameable(name: str) -> bool:
    """Say whether a manifest can name this file."""
    return not _UNWRITABLE.search(name)


def ninja_paths(names: Iterable[str]) -> str:
    """Return file names as a manifest's `build` line has them."""
    return " ".join(re.sub("[$ :]", r"$\g<0>", name) for name in names)


def rule_name(kind: str, target: str) -> str:
    """Return the name that CMake gives to a target's rule of a kind such as `CXX_COMPILER`."""
    escaped = re.sub(rb"[^\w-]", lambda found: b".%02x" % found[0][0], os.fsencode(target))
    return f"{kind}__{escaped.decode()}"


def read_rule_name(rule: str) -> tuple[str, str]:
    """Return the kind and the target in a rule's name. The target is empty if it names none."""
    kind, _, target = rule.partition("__")
    return kind, re.sub(r"\.([0-9a-f]{2})", lambda found: chr(int(found[1], 16)), target)


def manifest_text(edges: Iterable[ManifestEdge]) -> str:
    """Return a manifest of the edges. Of those with one output, the first with a command counts."""
    chosen: dict[str, ManifestEdge] = {}
    for edge in sorted(edges, key=lambda edge: not edge.command):
        if is_nameable(edge.output):
            chosen.setdefault(os.path.normpath(edge.output), edge)
    rules = dict.fromkeys(edge.rule for edge in chosen.values())
    lines = [f"rule {rule}\n  command = $words" for rule in rules]
    for edge in chosen.values():
        inputs, awaited = (
            ninja_paths(filter(is_nameable, n)) for n in (edge.inputs, edge.order_only)
        )
        rule = edge.rule if edge.command else "phony"
        lines.append(f"build {ninja_paths([edge.output])}: {rule} {inputs} || {awaited}")
        lines += [f"  words = {edge.command.replace('$', '$$')}"] if edge.command else []
    return "\n".join([*lines, ""])
