"""Collects the device code in the files that a cell's build has made."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.cmake import (
    OBJECT_SUFFIXES,
    BuildTreeCheckpoint,
    CellConfigurator,
    CMakeCodeModel,
    FileStatus,
)
from harness.kernels.errors import UnreadableCode
from harness.kernels.fatbin import DeviceFile, read_device_file

_SUFFIXES = (*OBJECT_SUFFIXES, ".cubin", ".fatbin", ".ptx")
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

    def was_linked(self, file: DeviceFile) -> bool:
        """Say whether a file has relocatable code that went into one of the device links."""
        return bool(file.awaits) and file.awaits <= self._linked


def built_device_code(
    cell: CellConfigurator, project: CMakeCodeModel, built: BuildTreeCheckpoint
) -> BuiltDeviceCode:
    """Read what the build with this checkpoint made.

    A build starts from the configured tree, so none of its files is left from an earlier one.
    Objects are read, and not programs, which repeat them and add the kernels of other libraries.
    """
    before, code = cell.checkpoint, BuiltDeviceCode()
    code.add(_made(cell.tree.build, built.build.items() - before.build.items()))
    if copy := cell.source_copy:
        code.add(_made(copy.directory, built.source_copy.items() - before.source_copy.items()))
    if opaque := [name for name, file in code.files.items() if file.is_opaque]:
        known = len(code.files)
        linked = (t.artifact for t in project.targets.values() if t.type in _LINKED_TARGETS)
        code.add({path.name: path for path in linked if path and path.exists()})
        if len(code.files) == known:
            code.unreadable[opaque[0]] = "only a link makes its code, and no program has any"
    return code


def _made(directory: Path, entries: Iterable[tuple[str, FileStatus | None]]) -> dict[str, Path]:
    names = (
        name for name, entry in entries if name.endswith(_SUFFIXES) and entry and entry.is_file
    )
    return {name: directory / name for name in names}
