"""Finds the files that differ between the directories of two built cells."""

import filecmp
import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

from harness.cmake import CMakeCodeModel
from harness.compare.benchmarks.loaded_image import loaded_image
from harness.pipeline import BuiltCell

_LARGEST_WITH_PATHS = 2**26
_HEADERS = {".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".ipp", ".tpp"}
_BUILD_SCRIPTS = ("CMakeLists.txt", "*.cmake", "CMake*Presets.json")
_BUILD_RECORDS = ("*.ninja", ".ninja_*", "Makefile", "CMakeCache.txt", "compile_commands.json")
_NEVER_READ = (".git", ".github", ".cmake", "Testing/Temporary", ".harness-*")
_DEVICE_CODE = (".ptx", ".cubin", ".fatbin", ".optixir")
"""A program may load these from among the objects, and has no use for any other file there."""
_PROSE = ("*.md", "*.rst", "README*", "LICENSE*", "CHANGELOG*", ".git*", ".clang*")


class CellFileRole(Enum):
    """What a file is to the build, which decides whether a running program may read it."""

    UNIT = auto()
    """It is a source file that is compiled."""
    HEADER = auto()
    LIBRARY = auto()
    """It is a shared library or a module."""
    INERT = auto()
    """It is a program, a static library, prose, or a file of CMake's or the build tool's."""
    DATA = auto()


@dataclass(frozen=True)
class ChangedCellFile:
    """A file that differs between the sides, or that only one has."""

    path: PurePosixPath
    """This begins with the placeholder of the source copy or of the build tree."""
    role: CellFileRole


@dataclass(frozen=True, eq=False)
class CellFiles:
    """The source copy and the build tree of one cell, with names that hold for any cell."""

    built: BuiltCell
    model: CMakeCodeModel
    """Unlike the built cell's own, this has the sources of each target."""

    @cached_property
    def _placeholders(self) -> dict[Path, str]:
        tree = self.built.tree
        return {tree.build: "/<build>", self.built.top: "/<source>", tree.home: "/<cell>"}

    def neutral(self, content: bytes) -> bytes:
        """Return the content with placeholders for the cell's own directories."""
        for directory, placeholder in self._placeholders.items():
            content = content.replace(os.fsencode(directory), placeholder.encode())
        return content

    def neutral_text(self, text: str | Path) -> str:
        return os.fsdecode(self.neutral(os.fsencode(text)))

    @cached_property
    def files(self) -> dict[PurePosixPath, Path]:
        """Return each file and link, by its neutral path."""
        found = (file for top in (self.built.top, self.built.tree.build) for file in _walk(top))
        return {PurePosixPath(self.neutral_text(file)): file for file in found}

    @cached_property
    def _roles(self) -> dict[Path, CellFileRole]:
        roles: dict[Path, CellFileRole] = {}
        for target in self.model.targets.values():
            roles |= {unit.path: CellFileRole.UNIT for unit in target.units}
            if target.artifact:
                is_loadable = target.type in ("SHARED_LIBRARY", "MODULE_LIBRARY")
                roles[target.artifact] = CellFileRole.LIBRARY if is_loadable else CellFileRole.INERT
        return roles

    def role(self, path: PurePosixPath) -> CellFileRole:
        """Return the role of one of the cell's files."""
        file = self.files[path]
        if role := self._roles.get(file) or self._roles.get(file.resolve()):
            return role
        _, tree, *parts = path.parts
        is_prose = len(parts) == 1 or parts[0] in ("doc", "docs")
        inert = [*_BUILD_SCRIPTS, *(_BUILD_RECORDS if tree == "<build>" else ())]
        if any(fnmatchcase(path.name, each) for each in [*inert, *(_PROSE if is_prose else ())]):
            return CellFileRole.INERT
        return CellFileRole.HEADER if path.suffix in _HEADERS else CellFileRole.DATA


def changed_cell_files(old: CellFiles, new: CellFiles) -> list[ChangedCellFile]:
    """Return the files that differ in more than the paths of their cells."""
    changed = []
    for path in sorted(old.files.keys() | new.files.keys()):
        sides = [side for side in (old, new) if path in side.files]
        if len(sides) == 1 or not _is_alike(old, new, path):
            changed += [ChangedCellFile(path, role) for role in {side.role(path) for side in sides}]
    return changed


def _is_alike(old: CellFiles, new: CellFiles, path: PurePosixPath) -> bool:
    a, b = old.files[path], new.files[path]
    if a.is_symlink() and b.is_symlink():
        # A target inside the cell is compared in its own right.
        return old.neutral_text(a.resolve()) == new.neutral_text(b.resolve())
    if not (a.is_file() and b.is_file()):
        return False
    if new.role(path) is CellFileRole.LIBRARY:
        return old.neutral(loaded_image(a)) == new.neutral(loaded_image(b))
    if (size := a.stat().st_size) != b.stat().st_size:
        return False
    if a.samefile(b) or _has_same_bytes(a, b):
        return True
    return size < _LARGEST_WITH_PATHS and old.neutral(a.read_bytes()) == new.neutral(b.read_bytes())


def _has_same_bytes(a: Path, b: Path) -> bool:
    # Its cache goes by size and time, which a source copy may keep across a change.
    filecmp.clear_cache()
    return filecmp.cmp(a, b, shallow=False)


def _walk(directory: Path, is_of_cmake: bool = False) -> Iterator[Path]:
    for entry in directory.iterdir():
        if any(map(entry.match, _NEVER_READ)):
            continue
        if entry.is_dir() and not entry.is_symlink():
            yield from _walk(entry, is_of_cmake or entry.name == "CMakeFiles")
        elif entry.suffix in _DEVICE_CODE or not is_of_cmake:
            yield entry
