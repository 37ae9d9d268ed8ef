"""Chooses what goes into an archive for one cell."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from msgspec import convert, structs

from harness.archive import embedded_paths, secrets
from harness.archive.ignored import select
from harness.archive.ignored.withholding import IgnoredFileSelection
from harness.archive.manifest import LIBRARIES, ArchivedBuild, path_in_archive
from harness.archive.stored_cell import StoredBuiltCell
from harness.cmake import STAMP, cmake_root_dir, is_world_readable
from harness.pipeline import (
    LIBRARY_PATH_VARIABLE,
    BuiltCell,
    NeededLibraries,
    SharedLibrary,
    dlls_needed_by,
    is_host_program,
    libraries_needed_by,
    may_be_test_data,
    paths_named_by_tests,
)
from harness.system.files import cache_dir, real
from harness.toolchains import backend_toolchain

_BUILDS_OWN = re.compile(
    r"CMakeFiles|\.cmake|CMakeCache\.txt|build\.ninja|\.ninja_\w+|compile_commands\.json"
)
_NEVER = re.compile(r"\.git|\.harness-.*|\.lock|__pycache__")


@dataclass(frozen=True, kw_only=True)
class PackOptions:
    add: Sequence[Path] = ()
    leave: Sequence[str] = ()
    """Globs for names or whole paths."""
    secrets: bool = False
    """Whether variables that may be secret go in, and the files that git ignores."""
    advice: str = " If tests need it, use --add."
    """This follows each remark about a file that is not packed."""

    def leaves(self, path: Path) -> bool:
        return any(
            fnmatchcase(text, glob) for glob in self.leave for text in (path.name, str(path))
        )


@dataclass(kw_only=True)
class ArchiveContents:
    cargo: ArchivedBuild
    members: dict[PurePosixPath, Path]
    """By their place in the cell's directory."""
    remarks: list[str]
    is_private: bool
    """Whether it has a file or directory of the user's that not everyone may read."""


def contents_of(whole: BuiltCell, pack_options: PackOptions) -> ArchiveContents:
    built_cell, withheld = (whole, ()) if pack_options.secrets else secrets.without_secrets(whole)
    built_cell = _without_cached_dirs(built_cell)
    named = paths_named_by_tests(built_cell)
    choice = (
        IgnoredFileSelection()
        if pack_options.secrets
        else select.ignored_files_of_cell(whole, named, pack_options.add)
    )
    files = _Files(
        built_cell,
        pack_options,
        named,
        {*choice.copies, *(built_cell.top / n for n in choice.withheld)},
    )
    for root in (built_cell.tree.home, built_cell.top, *pack_options.add):
        files.add_root(root)
    outside = sorted(path for path in named if not files.covers(path))
    programs = [path for path in outside if is_host_program(path)]
    # Where a project links outside its cell's directory, its programs are among these.
    foreign = [
        p
        for p in outside
        if p not in programs and may_be_test_data(p) and not pack_options.leaves(p)
    ]
    for path in filter(Path.is_file, foreign):
        files.add_root(path)
    directories = [path for path in foreign if path.is_dir()]
    needed = _libraries(built_cell, files, directories)
    for path in needed.by_path:
        files.add_root(path)
    taken = {each: file for each, file in needed.files.items() if not pack_options.leaves(file)}
    roots = [os.fsencode(root.as_posix()) for root in files.roots]
    found = {str(file): embedded_paths.find_embedded_paths(file, roots) for file in files.regular}
    cargo = ArchivedBuild(
        stored=convert(built_cell, StoredBuiltCell, from_attributes=True),
        roots=tuple(map(str, files.roots)),
        links={str(link): str(target) for link, target in files.links.items()},
        texts=tuple(file for file, said in found.items() if said is True),
        offsets={file: said for file, said in found.items() if isinstance(said, tuple) and said},
        libraries=tuple(taken),
        left=tuple(each.name for each in needed.files if each not in taken and not each.loaded_by),
        programs=tuple(map(str, programs)),
        cmake=cmake_root_dir().as_posix(),
        withheld=withheld,
        secret_places={}
        if pack_options.secrets
        else secrets.locate_built_in_secrets(whole, files.regular),
    )
    members = {path_in_archive(path): path for path in files.paths}
    members |= {path_in_archive(root): real(root) for root in files.roots}
    members |= {PurePosixPath(LIBRARIES, each.name): real(file) for each, file in taken.items()}
    unpacked = [*directories, *files.links.values()]
    remarks = [f"{path} is packed too, since a test names it" for path in foreign if path.is_file()]
    remarks += [
        f"{path} lies outside the project, and is not packed.{pack_options.advice}"
        for path in unpacked
        if not files.covers(path) and not path.is_relative_to(cache_dir())
    ]
    remarks += [
        f"{name} may be secret, and is not packed. Set it where tests run." for name in withheld
    ]
    remarks += [
        f"the build has put the value of {name} in its files, so keep the archive as secret as that"
        for name in cargo.secret_places
    ]
    remarks += choice.remarks("packed", pack_options.advice)
    theirs = (path for path in files.paths if path != built_cell.tree.home)
    is_private = not all(is_world_readable(path.lstat().st_mode) for path in theirs)
    return ArchiveContents(cargo=cargo, members=members, remarks=remarks, is_private=is_private)


@dataclass
class _Files:
    built_cell: BuiltCell
    pack_options: PackOptions
    named: set[Path]
    withheld: set[Path]
    roots: list[Path] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    regular: list[Path] = field(default_factory=list)
    links: dict[Path, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._on_the_way = {each for path in self.named for each in (path, *path.parents)}
        self._seen: set[Path] = set()

    def covers(self, path: Path) -> bool:
        return any(path.is_relative_to(root) for root in self.roots)

    def add_root(self, root: Path) -> None:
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
            for child in sorted(path.iterdir()):
                if (
                    _NEVER.fullmatch(child.name)
                    or child in self.withheld
                    or self.pack_options.leaves(child)
                    or self._is_other_work(child)
                ):
                    continue
                spent = only_named or self._is_spent(child)
                if not spent or child in self._on_the_way:
                    self._add(child, root, only_named=spent)

    def _is_other_work(self, path: Path) -> bool:
        """With in_place, the work directory may lie among the sources."""
        home = self.built_cell.tree.home
        return path.parent == home.parent and path != home and (path / STAMP).exists()

    def _is_spent(self, path: Path) -> bool:
        """Static libraries are not: a test may look at their symbols."""
        return bool(_BUILDS_OWN.fullmatch(path.name)) and self.built_cell.tree.build in path.parents

    def _add_link(self, link: Path, root: Path) -> None:
        written, target = link.readlink(), real(link)
        if (
            not written.is_absolute()
            and target.is_relative_to(real(root))
            and ".." not in written.parts
        ):
            self.paths.append(link)
        else:
            self.links[link] = Path(os.path.normpath(link.parent / written))


def _without_cached_dirs(built_cell: BuiltCell) -> BuiltCell:
    """A variable that leads to a runtime in this host's cache would hide the other host's own."""
    kept = {
        name: value
        for name, value in built_cell.tree.variables.items()
        if name not in backend_toolchain(built_cell.cell.backend_kind).runtime_variables
        or not Path(value).is_relative_to(cache_dir())
    }
    return structs.replace(built_cell, tree=replace(built_cell.tree, variables=kept))


def _libraries(built_cell: BuiltCell, files: _Files, named: Sequence[Path]) -> NeededLibraries:
    own = set(map(real, files.regular))
    if built_cell.under_wine or sys.platform == "win32":
        programs = [file for file in files.regular if file.suffix in (".exe", ".dll")]
        return dlls_needed_by(programs, own, list(_dll_dirs(built_cell)))
    env = built_cell.tree.env
    # A test may be led to a library by an ENVIRONMENT of its own.
    directories = filter(None, [env.get(LIBRARY_PATH_VARIABLE), *map(str, named)])
    env[LIBRARY_PATH_VARIABLE] = os.pathsep.join(directories)
    listers = backend_toolchain(built_cell.cell.backend_kind).listers(env)
    needed = libraries_needed_by([*filter(_is_loadable, files.regular), *listers], own, env)
    needed.files |= {SharedLibrary(name=lister.name): lister for lister in listers}
    return needed


def _dll_dirs(built_cell: BuiltCell) -> Iterator[Path]:
    name = "WINEPATH" if built_cell.under_wine else "PATH"
    inherited = built_cell.inherited.get(name, "").split(";")
    for directory in built_cell.tree.variables.get(name, "").split(";"):
        if directory and directory not in inherited:
            yield Path(directory.removeprefix("Z:") if built_cell.under_wine else directory)


def _is_loadable(file: Path) -> bool:
    """An ELF program or shared library, and not an object."""
    with file.open("rb") as opened:
        head = opened.read(18)
    return head.startswith(b"\x7fELF") and head[16:18].strip(b"\0") in (b"\2", b"\3")
