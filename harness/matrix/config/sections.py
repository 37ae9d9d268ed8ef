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
from pathlib import Path, PureWindowsPath

from harness.backends.cuda import CUDA_COMPONENTS
from harness.matrix.config import normalize
from harness.matrix.config.document import TomlNode
from harness.matrix.selectors import SelectorReader
from harness.model import matrix as model


def project(node: TomlNode, base: Path, source: Path, python: Path | None) -> model.ProjectSettings:
    """Read [project], whose source directory and Python have been found already."""
    root = node["root"].optional(lambda text: path(text, base))
    if root and not source.is_relative_to(root):
        node["root"].fail(f"{root} does not hold the source, {source}. Give a directory above it.")
    component = normalize.one_of("component", CUDA_COMPONENTS)
    components = dict.fromkeys(item.read(component) for item in node["cuda_components"].items())
    listed = [item.read(normalize.architectures) for item in node["architectures"].items()]
    return model.ProjectSettings(
        source=source,
        architectures=tuple(name for names in listed for name in names),
        std_variable=node["std_variable"].optional(variable_name),
        python=python,
        in_place=bool(node["in_place"].switch()),
        root=root,
        cuda_components=tuple(components) if node["cuda_components"] else None,
    )


def path(text: str, base: Path) -> Path:
    """Return the absolute form of a path that starts at `base`."""
    return (base / normalize.local_path(text)).resolve()


def source_dir(source: TomlNode, base: Path) -> Path:
    """Return the project's source directory, after checking that it has a CMakeLists.txt."""
    directory = path(source.text(), base)
    if not directory.is_dir():
        wrong = "is a file" if directory.exists() else "does not exist"
        source.fail(f"{directory} {wrong}. Give the directory that holds the top CMakeLists.txt.")
    if not (directory / "CMakeLists.txt").is_file():
        source.fail(f"{directory} has no CMakeLists.txt. Give the project's top directory.")
    return directory


def python(node: TomlNode, base: Path, *, needed: bool) -> Path | None:
    """Return the Python that the matrix names, or else the harness's own if one is needed.

    A symbolic link is not resolved, since that would lead out of its virtual environment.
    """
    if not node:
        return Path(sys.executable) if needed else None
    text = node.text()
    program = base.absolute() / normalize.local_path(text) if normalize.is_path(text) else text
    if not (found := shutil.which(program)):
        node.fail(f"there is no program at {text}. Give a Python on PATH, or a path to one.")
    return Path(found).absolute()


def aliases(node: TomlNode, base: Path) -> dict[str, model.CompilerRequest]:
    """Read [compilers], and return each compiler under its `normalize.alias_key`."""
    named: dict[str, model.CompilerRequest] = {}
    for name, entry in node.entries().items():
        request = entry.read(partial(normalize.alias, name.lower(), base=base))
        other = named.setdefault(normalize.alias_key(name), request)
        if other.program != request.program:
            entry.fail(f"this name also means {other.name}, which is {other.program}. Rename one.")
    return named


def minimum(node: TomlNode) -> dict[str, str]:
    """Read [minimum], and return the oldest allowed version of each compiler family."""
    minimums: dict[str, str] = {}
    for name, entry in node.entries().items():
        family = replace(entry, value=name).read(normalize.family)
        floor = entry.read(normalize.version)
        if minimums.setdefault(family, floor) != floor:
            entry.fail(f"the minimum of {family} is {minimums[family]} already. Keep one.")
    return minimums


def exclude(node: TomlNode, selectors: SelectorReader) -> model.ExcludeRule:
    """Read one [[exclude]] rule."""
    reason = node["reason"].optional(str) or f"by the rule {node.key}"
    return model.ExcludeRule(when=selectors.read(node["when"]), reason=reason)


def override(node: TomlNode, selectors: SelectorReader) -> model.OverrideRule:
    """Read one [[override]] rule, or the same keys of [project]."""
    return model.OverrideRule(
        when=selectors.read(node["when"]),
        defines=defines(node["defines"]),
        env=_variables(node["env"]),
        flags=command_words(node["flags"]),
        c_flags=command_words(node["c_flags"]),
        cuda_flags=command_words(node["cuda_flags"]),
        link_flags=command_words(node["link_flags"]),
        preset=node["preset"].optional(str),
        generator=node["generator"].optional(normalize.generator),
        targets=tuple(dict.fromkeys(node["targets"].texts())) if node["targets"] else None,
        force_std=node["force_std"].switch(),
        options=_options(node["options"]),
    )


def _options(node: TomlNode) -> model.BuildOptions:
    switches = {name: node[name].switch() for name in node.table() if name != "vector_isa"}
    isa = node["vector_isa"].optional(normalize.vector_isa)
    return model.BuildOptions(**switches, vector_isa=isa)


def test_rule(node: TomlNode, selectors: SelectorReader) -> model.TestRule:
    """Read one [[tests]] rule."""
    for key in ("launcher", "args", "split", "run"):
        if node[key] and node["when"]["case"]:
            node[key].fail("this key applies to a whole binary. Select by binary, not by case.")
    if node["run"].switch() is False:
        node["run"].fail("false has no meaning here. To leave tests out, write skip = true.")
    sharing = node["processes_per_gpu"]
    if sharing.optional(_count) == 0:
        sharing.fail("0 would run nothing. Give 1 or more, or write gpus = 0 to use no GPU.")
    return model.TestRule(
        when=selectors.read(node["when"], cases=True),
        gpus=node["gpus"].optional(_count),
        launcher=command_words(node["launcher"]) if node["launcher"] else None,
        timeout=node["timeout"].optional(read_seconds),
        run=node["run"].switch(),
        processes_per_gpu=sharing.optional(_count),
        serial=node["serial"].switch(),
        split=node["split"].switch(),
        known_failure=node["known_failure"].optional(partial(_reason, node.key)),
        allow_flaky=node["allow_flaky"].switch(),
        args=command_words(node["args"]) if node["args"] else None,
        skip=node["skip"].optional(partial(_reason, node.key)),
        env=_variables(node["env"]),
        dumps=tuple(item.read(relative_glob) for item in node["dumps"].items()) or None,
    )


def relative_glob(text: str) -> str:
    """Return a glob with forward slashes, after checking that it stays below its start."""
    path = PureWindowsPath(text.strip())
    if not path.parts:
        raise ValueError(f"'{text}' names no file. Give a glob, such as '*.txt'.")
    if path.anchor or ".." in path.parts:
        raise ValueError(f"'{text}' leads out of its directory. Give a relative glob without '..'.")
    return path.as_posix()


def _reason(rule: str, text: str) -> str:
    """Return the reason for a known failure or a skip, or an empty string for false.

    A quoted "false" is not taken as a reason, since it would hide the failures that it is meant to
    show.
    """
    return {"true": f"by the rule {rule}", "false": ""}.get(text.strip().lower(), text)


def pytest_suites(
    section: TomlNode, source: Path, selectors: SelectorReader
) -> tuple[model.PytestSuite, ...]:
    """Read the [[pytest]] suites, after checking that their paths exist."""
    suites: dict[str, model.PytestSuite] = {}
    for node in section.items():
        for path in node["path"].items():
            if not (source / path.text()).exists():
                path.fail(f"{source / path.text()} does not exist. Give a path within the source.")
        name = node["name"].optional(str.strip) or "pytest"
        if name in suites:
            node.fail(f"another suite is named '{name}'. Give each a name of its own.")
        suites[name] = model.PytestSuite(
            when=selectors.read(node["when"]),
            name=name,
            paths=node["path"].texts(),
            arguments=command_words(node["args"]),
            pythonpath=node["pythonpath"].texts(),
        )
    return tuple(suites.values())


def defines(node: TomlNode) -> dict[str, str]:
    """Read a table of CMake defines, in which true is ON and false is OFF."""
    return _variables(node, true="ON", false="OFF")


def _variables(node: TomlNode, *, true: str = "1", false: str = "0") -> dict[str, str]:
    """Read a table of variables. A list is joined with semicolons, as in CMake."""
    found = {}
    for name, entry in node.entries().items():
        replace(entry, value=name).read(variable_name)
        is_switch = isinstance(entry.value, bool)
        found[name] = (true if entry.value else false) if is_switch else ";".join(entry.texts())
    return found


def read_seconds(text: str) -> float:
    """Read a positive, finite number of seconds, or raise ValueError."""
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ValueError(f"'{text}' is not a time. Give a number of seconds above 0.")


def command_words(node: TomlNode) -> tuple[str, ...]:
    """Read a command's words, from a list or from one string that is split as a shell would."""
    return tuple(node.read(_split)) if isinstance(node.value, str) else node.texts()


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"'{text}' is not a count. Give a whole number, 0 or more.")
    return int(text)


def variable_name(text: str) -> str:
    """Check the name of a CMake or environment variable, and return it."""
    if not re.fullmatch(r"[^=\s]+", text):
        raise ValueError(f"'{text}' cannot name a variable. Leave out spaces and '='.")
    return text


def _split(text: str) -> list[str]:
    """Split a string into words. On Windows, a backslash is part of a path and escapes nothing."""
    try:
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError:
        raise ValueError(
            f"{text!r} ends inside a quote or an escape. Close it, or write the words as a list."
        ) from None
