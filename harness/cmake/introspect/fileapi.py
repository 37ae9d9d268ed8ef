"""Reads the model of a configured project from CMake's file API."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cmake.cell_dir import CellDirectory

_API = Path(".cmake/api/v1")
_CLIENT = "client-harness"
_KINDS = ("codemodel-v2", "cache-v2")


@dataclass(frozen=True, kw_only=True)
class TranslationUnit:
    """One source file, as one target compiles it."""

    path: Path
    target: str
    language: str
    flags: str
    generated: bool = False
    is_command: bool = False
    """If true, `flags` is the whole command, as ninja runs it."""


@dataclass(frozen=True, kw_only=True)
class CMakeTarget:
    """One CMake target, with its sources and what it links."""

    name: str
    type: str
    artifact: Path | None
    dependencies: tuple[str, ...]
    units: tuple[TranslationUnit, ...]
    includes: frozenset[Path] = frozenset()
    links: tuple[str, ...] = ()
    """These are the file names of its libraries, as the linker is given them."""
    launcher: tuple[str, ...] = ()
    """CTest puts these words in front of the program: its test launcher, then its emulator."""


@dataclass(frozen=True, kw_only=True)
class CMakeCodeModel:
    """CMake's model of a configured project: its config, targets and cache."""

    config: str
    targets: Mapping[str, CMakeTarget]
    cache: Mapping[str, str]
    """These are the cache variables, without the internal and static ones."""
    directories: tuple[Path, ...]
    """These are the build directories of each CMakeLists.txt, the top one first."""

    @property
    def includes(self) -> set[Path]:
        """Return the include directories of all targets."""
        return {directory for target in self.targets.values() for directory in target.includes}

    def executables(self) -> dict[Path, CMakeTarget]:
        """Return the executable targets, by the path of their programs."""
        targets = self.targets.values()
        return {t.artifact: t for t in targets if t.type == "EXECUTABLE" and t.artifact}


def request_code_model(tree: CellDirectory) -> None:
    """Ask CMake to write the code model and the cache when it next configures the tree."""
    directory = tree.build / _API / "query" / _CLIENT
    directory.mkdir(parents=True, exist_ok=True)
    for kind in _KINDS:
        (directory / kind).touch()


def read_code_model(tree: CellDirectory) -> CMakeCodeModel:
    """Return the model that CMake wrote when it last configured the tree."""
    directory = tree.build / _API / "reply"

    def load(reference: Mapping[str, Any]) -> Any:
        return json.loads((directory / reference["jsonFile"]).read_bytes().decode(errors="replace"))

    index = load({"jsonFile": max(directory.glob("index-*.json")).name})
    codemodel, cache = (load(index["reply"][_CLIENT][kind]) for kind in _KINDS)
    # A generator with several configs builds the one that the cell's defines name.
    config = next((e["value"] for e in cache["entries"] if e["name"] == "CMAKE_BUILD_TYPE"), "")
    configuration = min(codemodel["configurations"], key=lambda each: each["name"] != config)
    names = {entry["id"]: entry["name"] for entry in configuration["targets"]}
    targets = (_target(load(entry), names, tree) for entry in configuration["targets"])
    entries = (each for each in cache["entries"] if each["type"] not in ("INTERNAL", "STATIC"))
    return CMakeCodeModel(
        config=configuration["name"],
        targets={target.name: target for target in targets},
        cache={entry["name"]: entry["value"] for entry in entries},
        directories=tuple(tree.build / entry["build"] for entry in configuration["directories"]),
    )


def source_dir_of(build: Path) -> Path | None:
    """Return the source directory of a build tree, or None if CMake wrote no model of it."""
    for file in (build / _API / "reply").glob("codemodel-v2-*.json"):
        return Path(json.loads(file.read_bytes().decode(errors="replace"))["paths"]["source"])
    return None


def _units(target: Mapping[str, Any], tree: CellDirectory) -> Iterator[TranslationUnit]:
    for group in target.get("compileGroups", ()):
        flags = " ".join(piece["fragment"] for piece in group.get("compileCommandFragments", ()))
        for source in (target["sources"][index] for index in group["sourceIndexes"]):
            yield TranslationUnit(
                path=Path(os.path.normpath(tree.source / source["path"])),
                target=target["name"],
                language=group["language"],
                flags=flags,
                generated=source.get("isGenerated", False),
            )


def _target(data: Mapping[str, Any], names: Mapping[str, str], tree: CellDirectory) -> CMakeTarget:
    artifacts = [(tree.build / entry["path"]).resolve() for entry in data.get("artifacts", ())]
    needed = (entry["id"] for entry in data.get("dependencies", ()))
    includes = (i for group in data.get("compileGroups", ()) for i in group.get("includes", ()))
    fragments = data.get("link", {}).get("commandFragments", ())
    libraries = (each["fragment"] for each in fragments if each["role"] == "libraries")
    launchers = ((e["command"], *e.get("arguments", ())) for e in data.get("launchers", ()))
    return CMakeTarget(
        name=data["name"],
        type=data["type"],
        artifact=artifacts[0] if artifacts else None,
        dependencies=tuple(names[key] for key in needed if key in names),
        units=tuple(_units(data, tree)),
        includes=frozenset(Path(each["path"]) for each in includes),
        links=tuple(path.replace(os.sep, "/").rpartition("/")[2] for path in libraries),
        launcher=tuple(word for launcher in launchers for word in launcher),
    )
