"""Reads a CMake test preset. No tool prints one, so inheritance and macros are resolved here."""

import json
import os
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cmake.cell_dir import build_tool_path
from harness.system import process

_FILES = ("CMakeUserPresets.json", "CMakePresets.json")
_MACRO = re.compile(r"\$(|env|penv)\{([^{}]*)\}")
_NOT_INHERITED = ("name", "hidden", "inherits", "description", "displayName")
_Preset = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ResolvedTestPreset:
    """A test preset, with what it inherits and with its macros expanded."""

    name: str
    environment: Mapping[str, str]
    withheld: frozenset[str]
    """The configure preset of the same name sets these variables, and the tests do not get them."""
    settings: Mapping[str, Any]
    """These are the preset's other fields, as CMakePresets.json spells them."""


def read_test_preset(
    source: Path, name: str, *, copy: Path, build: Path, env: Mapping[str, str]
) -> ResolvedTestPreset | None:
    """Return the project's test preset of this name, unless there is none that applies here.

    Its paths lead to `copy` in place of the source directory, and to `build` in place of the
    preset's build directory. `env` is the environment that it extends.
    """
    documents = dict(each for file in _FILES for each in _documents(source / file, source, set()))
    tests, configures = (_by_name(documents, kind) for kind in ("testPresets", "configurePresets"))
    if name not in tests or not _is_enabled(source, name):
        return None
    preset = _inherited(name, tests)
    configure = _inherited(preset.get("configurePreset", ""), configures)
    inherits = preset.get("inheritConfigureEnvironment", True)
    own = preset.pop("environment", {})
    variables = {**(configure.get("environment", {}) if inherits else {}), **own}
    directory = Path(os.path.normpath(copy / os.path.relpath(tests[name][0].parent, source)))
    names = _macro_values(copy, directory) | {"sourceDirName": source.name}
    names["generator"] = configure.get("generator", "")
    macros = _PresetMacros(names | {"presetName": name}, variables, env)
    of_configure = _PresetMacros(names | {"presetName": configure.get("name", "")}, variables, env)
    if written := configure.get("binaryDir"):
        macros.moved = (copy / of_configure.expand(written)).as_posix(), build.as_posix()
    # The cell already has the environment of the configure preset that it was made from.
    given = own if configure.get("name") == name else variables
    environment = {
        key: macros.expand(f"$env{{{key}}}") for key, v in given.items() if v is not None
    }
    configured = _inherited(name, configures).get("environment", {})
    return ResolvedTestPreset(
        name=name,
        environment=environment,
        withheld=frozenset(key for key in configured if variables.get(key) is None),
        settings=macros.expand_all(preset),
    )


def _documents(file: Path, source: Path, seen: set[Path]) -> Iterator[tuple[Path, _Preset]]:
    """Yield a presets file and those that it includes. CMake has already found them valid."""
    if (file := Path(os.path.normpath(file))) in seen:
        return
    seen.add(file)
    with suppress(OSError, ValueError):
        text = file.read_text("utf-8-sig")
        # Some versions of CMake let comments pass.
        text = re.sub(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*(?s:.*?)\*/', r"\1", text)
        yield file, (document := json.loads(text, strict=False))
        macros = _PresetMacros(_macro_values(source, file.parent), {}, os.environ)
        for name in document.get("include", ()):
            yield from _documents(file.parent / macros.expand(name), source, seen)


def _by_name(documents: Mapping[Path, _Preset], kind: str) -> dict[str, tuple[Path, _Preset]]:
    return {p["name"]: (file, p) for file, each in documents.items() for p in each.get(kind, ())}


def _is_enabled(source: Path, name: str) -> bool:
    """Ask CTest whether the preset is neither hidden nor turned off by its condition."""
    command: list[str | Path] = [build_tool_path("ctest"), "--list-presets"]
    listing = process.run_process(command, cwd=source, timeout=60, keep=2**24).output
    return name in re.findall(r'^ +"([^"]+)"', listing, re.MULTILINE)


def _inherited(name: str, presets: Mapping[str, tuple[Path, _Preset]]) -> _Preset:
    """Return a preset with the fields of its parents, of which the first one wins."""
    preset = presets[name][1] if name in presets else {}
    parents = preset.get("inherits", ())
    for parent in [parents] if isinstance(parents, str) else parents:
        fields = _inherited(parent, presets).items()
        preset = _over(preset, {key: value for key, value in fields if key not in _NOT_INHERITED})
    return dict(preset)


def _over(own: _Preset, parent: _Preset) -> _Preset:
    nested = (key for key in own if key not in ("index", "repeat") and key in parent)
    both = (key for key in nested if isinstance(own[key], dict) and isinstance(parent[key], dict))
    return parent | own | {key: _over(own[key], parent[key]) for key in both}


def _macro_values(source: Path, file_directory: Path) -> dict[str, str]:
    return {
        "sourceDir": source.as_posix(),
        "sourceParentDir": source.parent.as_posix(),
        "sourceDirName": source.name,
        "fileDir": file_directory.as_posix(),
        "hostSystemName": platform.system(),
        "pathListSep": os.pathsep,
        "dollar": "$",
    }


@dataclass
class _PresetMacros:
    """The values of a preset's macros."""

    names: Mapping[str, str]
    variables: Mapping[str, str | None]
    parent: Mapping[str, str]
    moved: tuple[str, str] | None = None
    """The first of these directories is replaced by the second."""

    def expand(self, text: str) -> str:
        """Expand the macros in a text. CMake has refused any that refer to each other."""

        def value(macro: re.Match[str]) -> str:
            if not macro[1]:
                return self.names.get(macro[2], "")
            own = self.variables.get(macro[2]) if macro[1] == "env" else None
            return self.parent.get(macro[2], "") if own is None else self.expand(own)

        text = _MACRO.sub(value, text)
        if moved := self.moved:
            old = re.escape(Path(os.path.normpath(moved[0])).as_posix())
            return re.sub(rf"({old}|{re.escape(moved[0])})(?![\w.-])", lambda _: moved[1], text)
        return text

    def expand_all(self, value: Any) -> Any:
        """Expand the macros in every text of a JSON value."""
        if isinstance(value, dict):
            return {key: self.expand_all(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.expand_all(each) for each in value]
        return self.expand(value) if isinstance(value, str) else value
