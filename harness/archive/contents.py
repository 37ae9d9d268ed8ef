"""Chooses what goes into an archive for one cell."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from msgspec import convert, structs

from harness.archive import secrets
from harness.archive.ignored.select import IgnoredFileSelection, ignored_files_of_cell
from harness.archive.manifest import LIBRARIES, ArchivedBuild, path_in_archive
from harness.archive.relocate import find_embedded_paths
from harness.cache import layout
from harness.cmake import STAMP, cmake_root_dir, is_world_readable
from harness.coverage import coverage_files_to_pack
from harness.pipeline import (
    BuiltCell,
    StoredBuiltCell,
    is_host_program,
    libraries_to_pack,
    may_be_test_data,
    paths_named_by_tests,
)
from harness.system.files import cache_dir, real
from harness.toolchains import backend_toolchain

_BUILD_FILE = re.compile(
    r"CMakeFiles|\.cmake|CMakeCache\.txt|build\.ninja|\.ninja_\w+|compile_commands\.json"
)
_NEVER_PACKED = re.compile(r"\.git|\.harness-.*|\.lock|__pycache__")


@dataclass(frozen=True, kw_only=True)
class PackOptions:
    """The options that say what to add to an archive, and what to leave out."""

    add: Sequence[Path] = ()
    leave: Sequence[str] = ()
    """These globs match the names or whole paths of files to leave out."""
    secrets: bool = False
    """If true, variables that may be secret are packed, and so are the files that git ignores."""
    advice: str = " If tests need it, use --add."
    """This follows each remark about a file that is not packed."""

    def leaves_out(self, path: Path) -> bool:
        """Return whether --leave names this file."""
        return any(fnmatchcase(n, glob) for glob in self.leave for n in (path.name, str(path)))


@dataclass
class ArchiveContents:
    """The files that are packed for one cell, with its manifest entry and notes for the user."""

    build: ArchivedBuild
    members: dict[PurePosixPath, Path]
    """This maps each path in the cell's directory of the archive to the file to put there."""
    remarks: list[str]
    is_private: bool
    """If true, one of the files or directories is not readable by everyone."""


def contents_of(full: BuiltCell, options: PackOptions) -> ArchiveContents:
    """Choose the files and libraries to pack for a cell, and describe them for the manifest."""
    built, withheld = (full, ()) if options.secrets else secrets.without_secrets(full)
    built = _without_cached_runtimes(built)
    named, ignored = paths_named_by_tests(built), IgnoredFileSelection()
    if not options.secrets:
        ignored = ignored_files_of_cell(full, named, options.add)
    skipped = {*ignored.copies, *(built.top / name for name in ignored.withheld)}
    files = _FileCollector(built, options, named, skipped)
    files.add_roots([built.tree.home, built.top, *options.add])
    outside = sorted(path for path in named if not files.covers(path))
    programs = [path for path in outside if is_host_program(path)]
    # Where a project links outside its cell's directory, its programs are among these.
    data = [path for path in outside if path not in programs and may_be_test_data(path)]
    data = [path for path in data if not options.leaves_out(path) and not files.is_stub(path)]
    files.add_roots(filter(Path.is_file, data))
    directories = [path for path in data if path.is_dir()]
    needed = libraries_to_pack(built, files.regular, directories)
    files.add_roots(needed.by_path)
    packed = {each: file for each, file in needed.files.items() if not options.leaves_out(file)}
    left_out = (each.name for each in needed.files if each not in packed and not each.loaded_by)
    roots = [os.fsencode(root.as_posix()) for root in files.roots]
    found = {str(file): find_embedded_paths(file, roots) for file in files.regular}
    built_in = {} if options.secrets else secrets.locate_built_in_secrets(full, files.regular)
    build = ArchivedBuild(
        stored=convert(built, StoredBuiltCell, from_attributes=True),
        roots=tuple(map(str, files.roots)),
        links={str(link): str(target) for link, target in files.links.items()},
        text_files=tuple(file for file, where in found.items() if where is True),
        offsets={file: where for file, where in found.items() if where and where is not True},
        libraries=tuple(packed),
        host_libraries=tuple(left_out),
        host_programs=tuple(map(str, programs)),
        cmake_root=cmake_root_dir().as_posix(),
        withheld_variables=withheld,
        secret_places=built_in,
    )
    members = {path_in_archive(path): path for path in files.paths}
    members |= {path_in_archive(root): real(root) for root in files.roots}
    for_coverage = coverage_files_to_pack(built.coverage, built.tree) if built.coverage else {}
    members |= {path_in_archive(place): file for place, file in for_coverage.items()}
    members |= {PurePosixPath(LIBRARIES, each.name): real(file) for each, file in packed.items()}
    remarks = [f"{path} is packed too, since a test names it" for path in data if path.is_file()]
    for path in (*directories, *files.links.values()):
        if not files.covers(path) and not path.is_relative_to(cache_dir()):
            remarks.append(f"{path} lies outside the project, and is not packed.{options.advice}")
    remarks += (f"{path} is a stub of the GPU's driver, and is not packed" for path in files.stubs)
    remarks += [*secrets.remarks_on(build), *ignored.remarks("packed", options.advice)]
    modes = (path.lstat().st_mode for path in files.paths if path != built.tree.home)
    return ArchiveContents(build, members, remarks, not all(map(is_world_readable, modes)))


@dataclass
class _FileCollector:
    """A walk over directories that collects the files and links to pack for one cell."""

    built: BuiltCell
    options: PackOptions
    named: set[Path]
    withheld: set[Path]
    roots: list[Path] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    regular: list[Path] = field(default_factory=list)
    links: dict[Path, Path] = field(default_factory=dict)
    stubs: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._named_and_parents = {each for path in self.named for each in (path, *path.parents)}
        self._seen: set[Path] = set()
        self._backend = backend_toolchain(self.built.cell.backend_kind)

    def covers(self, path: Path) -> bool:
        """Return whether a path lies under one of the roots."""
        return any(path.is_relative_to(root) for root in self.roots)

    def is_stub(self, path: Path) -> bool:
        """Return whether a file is a driver's stub, which could hide the other host's driver."""
        if is_stub := self._backend.is_driver_stub(path):
            self.stubs.append(path)
        return is_stub

    def add_roots(self, roots: Iterable[Path]) -> None:
        """Collect these files and directories, unless they lie under an earlier root."""
        for root in roots:
            if not self.covers(root):
                self.roots = [*(each for each in self.roots if not each.is_relative_to(root)), root]
                self._add(root, root)

    def _add(self, path: Path, root: Path, *, only_named: bool = False) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        if path.is_symlink() and path != root:
            self._add_link(path, root)
        elif path.is_file():
            self.paths.append(path)
            self.regular.append(path)
        elif path.is_dir():
            self.paths.append(path)
            for child in filterfalse(self._is_skipped, sorted(path.iterdir())):
                is_needless = only_named or self._is_build_system_file(child)
                if not is_needless or child in self._named_and_parents:
                    self._add(child, root, only_named=is_needless)

    def _is_skipped(self, path: Path) -> bool:
        if _NEVER_PACKED.fullmatch(path.name) or path in self.withheld or self.is_stub(path):
            return True
        # With in_place, the directories of the other cells may lie among the sources.
        home = self.built.tree.home
        is_another_cell = (
            layout.work_of(path) == layout.work_of(home)
            and path != home
            and (path / STAMP).exists()
        )
        return is_another_cell or self.options.leaves_out(path)

    def _is_build_system_file(self, path: Path) -> bool:
        """Return whether only a build needs a file. A test may still inspect a static library."""
        return bool(_BUILD_FILE.fullmatch(path.name)) and self.built.tree.build in path.parents

    def _add_link(self, link: Path, root: Path) -> None:
        """Pack a link that stays under its root. Leave any other to the manifest."""
        written, target = link.readlink(), real(link)
        leads_down = not written.is_absolute() and ".." not in written.parts
        if leads_down and target.is_relative_to(real(root)):
            self.paths.append(link)
        else:
            self.links[link] = Path(os.path.normpath(link.parent / written))


def _without_cached_runtimes(built: BuiltCell) -> BuiltCell:
    """Drop variables that lead to a runtime in this cache, which would hide the other host's."""
    runtimes = backend_toolchain(built.cell.backend_kind).runtime_variables
    kept = {
        name: value
        for name, value in built.tree.variables.items()
        if name not in runtimes or not Path(value).is_relative_to(cache_dir())
    }
    return structs.replace(built, tree=replace(built.tree, variables=kept))
