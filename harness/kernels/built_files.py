"""Collects the device code in the files that a cell's build has made."""

import filecmp
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.cmake import (
    OBJECT_SUFFIXES,
    BuildTreeCheckpoint,
    CellConfigurator,
    CMakeCodeModel,
    FileStatus,
)
from harness.kernels.errors import UnreadableCode
from harness.kernels.fatbin import DeviceFile, has_machine_code, read_device_file

_SUFFIXES = (*OBJECT_SUFFIXES, ".cubin", ".fatbin", ".ptx")
_TEXT = (".d", ".h", ".cpp", ".cmake", ".txt", ".ninja_log", ".ninja_deps")
_LINKED_TARGETS = ("EXECUTABLE", "SHARED_LIBRARY", "MODULE_LIBRARY")


@dataclass
class BuiltDeviceCode:
    """The files of a build that hold device code, by their paths in the build tree."""

    files: dict[str, DeviceFile] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    """This gives the reason for each file that could not be read."""
    _linked: set[bytes] = field(default_factory=set)

    def add(self, paths: Mapping[str, Path]) -> None:
        """Read these files, and keep those with device code under the given names."""
        for name, path in sorted(paths.items()):
            try:
                found = read_device_file(path)
            except UnreadableCode as error:
                self.unreadable[name] = str(error)
                continue
            self._linked |= found.links
            if found.images or (found.is_opaque and ".cu." in path.name):
                self.files[name] = found

    def add_what_is_new(self, paths: Mapping[str, Path]) -> None:
        """Read programs and libraries, without the code that they have from files already read."""
        known = {image.content for file in self.files.values() for image in file.images}
        self.add(paths)
        for name in sorted(paths.keys() & self.files.keys()):
            file = self.files.pop(name)
            if images := tuple(image for image in file.images if image.content not in known):
                self.files[name] = replace(file, images=images)
                known.update(image.content for image in images)

    def was_linked(self, file: DeviceFile) -> bool:
        """Say whether a file has relocatable code that went into one of the device links."""
        return bool(file.awaits) and file.awaits <= self._linked


def built_device_code(
    cell: CellConfigurator, project: CMakeCodeModel, built: BuildTreeCheckpoint
) -> BuiltDeviceCode:
    """Read what the build with this checkpoint made.

    A build starts from the configured tree, so none of its files is left from an earlier one.
    The objects of a target are read, and not its program, which repeats them and adds the kernels
    of other libraries. A custom command may leave no object, so whatever else it makes is read.
    """
    before, code = cell.checkpoint, BuiltDeviceCode()
    made = _made(cell.tree.build, built.build.items() - before.build.items())
    if copy := cell.source_copy:
        made |= _made(copy.directory, built.source_copy.items() - before.source_copy.items())
    code.add({name: path for name, path in made.items() if name.endswith(_SUFFIXES)})
    if opaque := [name for name, file in code.files.items() if file.is_opaque]:
        known = len(code.files)
        linked = (t.artifact for t in project.targets.values() if t.type in _LINKED_TARGETS)
        code.add({path.name: path for path in linked if path and path.exists()})
        if len(code.files) == known:
            code.unreadable[opaque[0]] = "only a link makes its code, and no program has any"
    others = {name: path for name, path in made.items() if not name.endswith(_SUFFIXES + _TEXT)}
    own = [cell.tree.build, *([copy.directory] if copy else [])]
    code.add_what_is_new(_custom_binaries(others, project, own))
    return code


def _made(directory: Path, entries: Iterable[tuple[str, FileStatus | None]]) -> dict[str, Path]:
    return {name: directory / name for name, entry in entries if entry and entry.is_file}


def _custom_binaries(
    files: Mapping[str, Path], project: CMakeCodeModel, own: Sequence[Path]
) -> dict[str, Path]:
    """Return the files with device code that are neither a target's nor a copy of a library."""
    artifacts = {target.artifact for target in project.targets.values() if target.artifact}
    artifacts |= {path.resolve() for path in artifacts if path.is_symlink()}
    found = {
        n: path for n, path in files.items() if path not in artifacts and has_machine_code(path)
    }
    if not found:
        return {}
    cached = (path for path in map(Path, project.cache.values()) if path.is_absolute())
    outside = (path for path in cached if not any(map(path.is_relative_to, own)))
    directories = {directory for path in outside for directory in (path, path.parent)}
    return {name: path for name, path in found.items() if not _is_copy(path, directories)}


def _is_copy(file: Path, directories: Iterable[Path]) -> bool:
    for directory in directories:
        with suppress(OSError):
            if filecmp.cmp(file, directory / file.name):
                return True
    return False
