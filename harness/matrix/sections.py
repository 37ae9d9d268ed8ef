"""Reads a matrix file's sections, other than its axes, into records."""

import math
import re
import shlex
from pathlib import Path

from harness.matrix import values
from harness.matrix.document import Node
from harness.matrix.selectors import Vocabulary
from harness.model.matrix import CompilerRequest, Exclude, Override, Project, TestRule

_DEFAULT_MINIMUM = {"gcc": "11.4"}


def project(node: Node, source: Node, base: Path) -> Project:
    folder = (base / Path(source.text()).expanduser()).resolve()
    if not folder.is_dir():
        wrong = "is a file" if folder.exists() else "does not exist"
        source.fail(f"{folder} {wrong}. Give the folder that holds the top CMakeLists.txt.")
    if not (folder / "CMakeLists.txt").is_file():
        source.fail(f"{folder} has no CMakeLists.txt. Give the project's top folder.")
    variable = node["std_variable"]
    return Project(
        source=folder,
        targets=node["targets"].texts(),
        std_variable=variable.read(_variable_name) if variable else None,
    )


def aliases(node: Node, base: Path) -> dict[str, CompilerRequest]:
    named = {}
    for name, program in node.entries().items():
        try:
            named[values.squeezed(name)] = values.alias(name, program.text(), base)
        except ValueError as error:
            program.fail(str(error))
    return named


def minimum(node: Node) -> dict[str, str]:
    floors = node.allow(dict.fromkeys(values.FAMILIES.values())).entries()
    return _DEFAULT_MINIMUM | {family: floor.read(_version) for family, floor in floors.items()}


def exclude(node: Node, vocabulary: Vocabulary) -> Exclude:
    node.allow(["when", "reason"], required=["when"])
    reason = node["reason"].text() if node["reason"] else ""
    return Exclude(when=vocabulary.read(node["when"]), reason=reason or f"by the rule {node.key}")


def override(node: Node, vocabulary: Vocabulary) -> Override:
    node.allow(["when", "defines", "env", "flags"])
    return Override(
        when=vocabulary.read(node["when"]),
        defines=variables(node["defines"], true="ON", false="OFF"),
        env=variables(node["env"]),
        flags=_words(node["flags"]),
    )


def test_rule(node: Node, vocabulary: Vocabulary) -> TestRule:
    node.allow(["when", "gpus", "launcher", "timeout", "run", "env"])
    if node["launcher"] and node["when"]["case"]:
        node["launcher"].fail("a launcher runs a whole binary. Select by binary, not by case.")
    if node["run"] and not node["run"].flag():
        node["run"].fail("a rule cannot leave tests out. Use --filter, or remove the key.")
    return TestRule(
        when=vocabulary.read(node["when"], cases=True),
        gpus=node["gpus"].read(_count) if node["gpus"] else None,
        launcher=_words(node["launcher"]) if node["launcher"] else None,
        timeout=node["timeout"].read(seconds) if node["timeout"] else None,
        run=node["run"].flag() if node["run"] else None,
        env=variables(node["env"]),
    )


def variables(node: Node, *, true: str = "1", false: str = "0") -> dict[str, str]:
    """Names with values, in which a list is joined as CMake joins it."""
    found = {}
    for name, entry in node.entries().items():
        Node(name, entry.origin, entry.key).read(_variable_name)
        is_switch = isinstance(entry.value, bool)
        found[name] = (true if entry.value else false) if is_switch else ";".join(entry.texts())
    return found


def seconds(text: str) -> float:
    if not re.fullmatch(r"[\d.e+-]+", text) or not 0 < float(text) < math.inf:
        raise ValueError(f"'{text}' is not a time. Give a number of seconds above 0.")
    return float(text)


def _words(node: Node) -> tuple[str, ...]:
    return tuple(node.read(shlex.split)) if isinstance(node.value, str) else node.texts()


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"'{text}' is not a count. Give a whole number, 0 or more.")
    return int(text)


def _version(text: str) -> str:
    bare = text.removeprefix(">=").strip()
    if not re.fullmatch(values.VERSION, bare):
        raise ValueError(f"'{text}' is not a version. Write one like '11.4'.")
    return bare


def _variable_name(text: str) -> str:
    if not re.fullmatch(r"[^=\s]+", text):
        raise ValueError(f"'{text}' cannot name a variable. Leave out spaces and '='.")
    return text
