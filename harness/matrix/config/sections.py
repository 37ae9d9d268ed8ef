"""Reads a matrix file's sections, other than its axes, into records."""

import math
import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.backends.cuda import CUDA_COMPONENTS
from harness.matrix.config import normalize
from harness.matrix.config.document import TomlNode
from harness.matrix.selectors import SelectorReader
from harness.model.matrix import (
    BuildOptions,
    CompilerRequest,
    ExcludeRule,
    OverrideRule,
    ProjectSettings,
    PytestSuite,
    TestRule,
)

_DEFAULT_MINIMUM = {"gcc": "11.4"}


def project(node: TomlNode, base: Path, source: Path, python: Path | None) -> ProjectSettings:
    root = node["root"].optional(lambda text: path(text, base))
    if root and not source.is_relative_to(root):
        node["root"].fail(f"{root} does not hold the source, {source}. Give a directory above it.")
    component = normalize.one_of("component", CUDA_COMPONENTS)
    components = dict.fromkeys(item.read(component) for item in node["cuda_components"].items())
    return ProjectSettings(
        source=source,
        targets=tuple(dict.fromkeys(node["targets"].texts())),
        architectures=tuple(
            name
            for item in node["architectures"].items()
            for name in item.read(normalize.supported_architectures)
        ),
        std_variable=node["std_variable"].optional(variable_name),
        python=python,
        force_std=bool(node["force_std"].switch()),
        in_place=bool(node["in_place"].switch()),
        root=root,
        cuda_components=tuple(components) if node["cuda_components"] else None,
    )


def path(text: str, base: Path) -> Path:
    return (base / normalize.local_path(text)).resolve()


def source_dir(source: TomlNode, base: Path) -> Path:
    directory = path(source.text(), base)
    if not directory.is_dir():
        wrong = "is a file" if directory.exists() else "does not exist"
        source.fail(f"{directory} {wrong}. Give the directory that holds the top CMakeLists.txt.")
    if not (directory / "CMakeLists.txt").is_file():
        source.fail(f"{directory} has no CMakeLists.txt. Give the project's top directory.")
    return directory


def python(node: TomlNode, base: Path, *, needed: bool) -> Path | None:
    """The named interpreter, or ours if one is needed. A link stays one, or it leaves its venv."""
    if not node:
        return Path(sys.executable) if needed else None
    text = node.text()
    found = shutil.which(
        base.absolute() / normalize.local_path(text) if normalize.is_path(text) else text
    )
    if not found:
        node.fail(f"there is no program at {text}. Give a Python on PATH, or a path to one.")
    return Path(found).absolute()


def aliases(node: TomlNode, base: Path) -> dict[str, CompilerRequest]:
    named: dict[str, CompilerRequest] = {}
    for name, entry in node.entries().items():
        request = entry.read(partial(normalize.alias, name.lower(), base=base))
        twin = named.setdefault(normalize.alias_key(name), request)
        if twin.program != request.program:
            entry.fail(f"this also spells {twin.name}, which is {twin.program}. Rename one.")
    return named


def minimum(node: TomlNode) -> dict[str, str]:
    floors: dict[str, str] = {}
    for name, entry in node.entries().items():
        family, floor = (
            replace(entry, value=name).read(normalize.family),
            entry.read(normalize.version),
        )
        if floors.setdefault(family, floor) != floor:
            entry.fail(f"the minimum of {family} is {floors[family]} already. Keep one.")
    return _DEFAULT_MINIMUM | floors


def exclude(node: TomlNode, vocabulary: SelectorReader) -> ExcludeRule:
    reason = node["reason"].optional(str) or f"by the rule {node.key}"
    return ExcludeRule(when=vocabulary.read(node["when"]), reason=reason)


def override(node: TomlNode, vocabulary: SelectorReader) -> OverrideRule:
    return OverrideRule(
        when=vocabulary.read(node["when"]),
        defines=defines(node["defines"]),
        env=_variables(node["env"]),
        flags=_words(node["flags"]),
        preset=node["preset"].optional(str),
        options=_options(node["options"]),
    )


def _options(node: TomlNode) -> BuildOptions:
    switches = {name: each.flag() for name, each in node.entries().items() if name != "vector_isa"}
    return BuildOptions(**switches, vector_isa=node["vector_isa"].optional(normalize.vector_isa))


def test_rule(node: TomlNode, vocabulary: SelectorReader) -> TestRule:
    for key in ("launcher", "split", "run"):
        if node[key] and node["when"]["case"]:
            node[key].fail("this applies to a whole binary. Select by binary, not by case.")
    if node["run"].switch() is False:
        node["run"].fail("a rule cannot leave tests out. Use --filter, or remove the key.")
    sharing = node["processes_per_gpu"]
    if sharing.optional(_count) == 0:
        sharing.fail("0 would run nothing. Give 1 or more, or write gpus = 0 to use no GPU.")
    return TestRule(
        when=vocabulary.read(node["when"], cases=True),
        gpus=node["gpus"].optional(_count),
        launcher=_words(node["launcher"]) if node["launcher"] else None,
        timeout=node["timeout"].optional(read_seconds),
        run=node["run"].switch(),
        processes_per_gpu=sharing.optional(_count),
        serial=node["serial"].switch(),
        split=node["split"].switch(),
        known_failure=node["known_failure"].optional(partial(_known_failure, node.key)),
        allow_flaky=node["allow_flaky"].switch(),
        env=_variables(node["env"]),
    )


def _known_failure(rule: str, text: str) -> str:
    """Taken for a reason, a quoted "false" would hide the failures that it is to show."""
    return {"true": f"by the rule {rule}", "false": ""}.get(text.strip().lower(), text)


def pytest_suites(
    section: TomlNode, source: Path, vocabulary: SelectorReader
) -> tuple[PytestSuite, ...]:
    suites: dict[str, PytestSuite] = {}
    for node in section.items():
        for path in node["path"].items():
            if not (source / path.text()).exists():
                path.fail(f"{source / path.text()} does not exist. Give a path within the source.")
        name = node["name"].optional(str.strip) or "pytest"
        if name in suites:
            node.fail(f"another suite is named '{name}'. Give each a name of its own.")
        suites[name] = PytestSuite(
            when=vocabulary.read(node["when"]),
            name=name,
            paths=node["path"].texts(),
            arguments=_words(node["args"]),
            pythonpath=node["pythonpath"].texts(),
        )
    return tuple(suites.values())


def defines(node: TomlNode) -> dict[str, str]:
    return _variables(node, true="ON", false="OFF")


def _variables(node: TomlNode, *, true: str = "1", false: str = "0") -> dict[str, str]:
    """Names with values, in which a list is joined as CMake joins it."""
    found = {}
    for name, entry in node.entries().items():
        replace(entry, value=name).read(variable_name)
        is_switch = isinstance(entry.value, bool)
        found[name] = (true if entry.value else false) if is_switch else ";".join(entry.texts())
    return found


def read_seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"'{text}' is not a time. Give a number of seconds above 0.")


def _words(node: TomlNode) -> tuple[str, ...]:
    return tuple(node.read(_split)) if isinstance(node.value, str) else node.texts()


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"'{text}' is not a count. Give a whole number, 0 or more.")
    return int(text)


def variable_name(text: str) -> str:
    if not re.fullmatch(r"[^=\s]+", text):
        raise ValueError(f"'{text}' cannot name a variable. Leave out spaces and '='.")
    return text


def _split(text: str) -> list[str]:
    """On Windows a backslash is part of a path, and quotes nothing."""
    try:
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError:
        raise ValueError(
            f"{text!r} ends inside a quote or an escape. Close it, or write the words as a list."
        ) from None
