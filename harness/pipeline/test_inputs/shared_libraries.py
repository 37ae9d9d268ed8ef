"""Finds the shared libraries that a cell's programs load, and provides them on another host."""

import mmap
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import msgspec

from harness.pipeline.built_cell import BuiltCell
from harness.system.files import clone, real
from harness.system.loader import ABSENT_LIBRARY, FOUND_LIBRARY, run_ldd
from harness.toolchains import backend_toolchain

_LIBRARY_PATH = "LD_LIBRARY_PATH"

# The C library goes with the host's loader, and a driver's libraries with its kernel.
_NEVER_PACKED = re.compile(
    r"(ld-|ld64|linux-vdso|libc\.musl|libnss_|libnvidia-|libdrm|libze_intel)"
    r"|lib(c|m|mvec|dl|rt|pthread|util|anl|nsl|resolv|thread_db|cuda|cudadebugger|nvcuvid)\.so"
)
# MPI's libraries have to match the host's mpirun.
_MPI = re.compile(r"lib(mpi|open-|pmix)")
_SYSTEM = re.compile(r"(/usr)?/lib\w*/")
_TOO_OLD = re.compile(r"([^/\s]+): version `(.*?)' not found")
_NAMED = re.compile(rb"lib[\w+.-]{1,80}\.so(?:\.\d+)*")
_DLL = re.compile(rb"\0([\w+.-]{1,80}\.dll)(?=\0)")


class SharedLibrary(msgspec.Struct, frozen=True, kw_only=True):
    """A shared library that a program loads. Manifests store these fields."""

    name: str
    is_fallback: bool = msgspec.field(default=False, name="spare")
    """If true, the library is used only where the host's own is missing or too old."""
    loaded_by: str | None = None
    """This library opens it by name. It is used only together with that library."""


@dataclass
class NeededLibraries:
    """The shared libraries that some programs load, with the file of each."""

    files: dict[SharedLibrary, Path] = field(default_factory=dict)
    by_path: set[Path] = field(default_factory=set)
    """A program names these libraries by their full paths."""

    def add(self, name: str, file: Path, loaded_by: str | None = None) -> bool:
        """Add a library unless it is known or must be the host's. Return whether it was added."""
        if _NEVER_PACKED.match(name) or any(name == each.name for each in self.files):
            return False
        is_fallback = bool(_SYSTEM.match(str(real(file))) or _MPI.match(name))
        self.files[SharedLibrary(name=name, is_fallback=is_fallback, loaded_by=loaded_by)] = file
        return True


def libraries_needed_by(
    programs: Sequence[Path], own: Collection[Path], env: Mapping[str, str]
) -> NeededLibraries:
    """Return the libraries that ELF programs load, except for the files in `own`."""
    needed = NeededLibraries()

    def trace(files: Sequence[Path], loaded_by: str | None = None) -> None:
        for name, found in FOUND_LIBRARY.findall(run_ldd(files, env)):
            if real(Path(found)) in own:
                continue
            if name:
                needed.add(name, Path(found), loaded_by)
            elif not _NEVER_PACKED.match(Path(found).name):
                needed.by_path.add(Path(os.path.normpath(found)))

    trace(programs)
    linked = dict(needed.files)
    private = [*dict.fromkeys(file.parent for each, file in linked.items() if not each.is_fallback)]
    # The loader does not know of libraries that are opened by name, as NVRTC opens its builtins.
    openers: list[tuple[Path, Sequence[Path], str | None]] = [(p, private, None) for p in programs]
    openers += [(file, [file.parent], each.name) for each, file in linked.items()]
    for opener, directories, name in openers:
        for file in _named_in(opener, _NAMED, directories):
            if real(file) != real(opener) and needed.add(file.name, file, name):
                trace([file], name)
    return needed


def libraries_to_pack(
    built: BuiltCell, files: Sequence[Path], data_directories: Sequence[Path]
) -> NeededLibraries:
    """Return the libraries that a cell's files load, other than those among the files."""
    own = set(map(real, files))
    if built.under_wine or sys.platform == "win32":
        return _dlls_needed_by(built, [f for f in files if f.suffix in (".exe", ".dll")], own)
    env = built.tree.env
    # A test's own ENVIRONMENT property may lead the loader to a library.
    directories = filter(None, [env.get(_LIBRARY_PATH), *map(str, data_directories)])
    env[_LIBRARY_PATH] = os.pathsep.join(directories)
    listers = backend_toolchain(built.cell.backend_kind).listers(env)
    needed = libraries_needed_by([*filter(_is_loadable, files), *listers], own, env)
    needed.files |= {SharedLibrary(name=lister.name): lister for lister in listers}
    return needed


def _is_loadable(file: Path) -> bool:
    """Return whether a file is an ELF program or shared library, and not an object file."""
    with file.open("rb") as opened:
        head = opened.read(18)
    return head.startswith(b"\x7fELF") and head[16:18].strip(b"\0") in (b"\2", b"\3")


def _dlls_needed_by(built: BuiltCell, programs: list[Path], own: set[Path]) -> NeededLibraries:
    """Return the DLLs that programs load from the directories that the cell added to its path."""
    variable, drive = ("WINEPATH", "Z:") if built.under_wine else ("PATH", "")
    inherited = built.inherited.get(variable, "").split(";")
    entries = filter(None, built.tree.variables.get(variable, "").split(";"))
    directories = [Path(entry.removeprefix(drive)) for entry in entries if entry not in inherited]
    needed, openers = NeededLibraries(), list(programs)
    while openers:
        for file in _named_in(openers.pop(), _DLL, directories):
            if real(file) not in own and not any(file.name == each.name for each in needed.files):
                needed.files[SharedLibrary(name=file.name)] = file
                openers.append(file)
    return needed


def _named_in(
    file: Path, pattern: re.Pattern[bytes], directories: Sequence[Path]
) -> Iterator[Path]:
    """Yield each library whose name occurs in a file, from the first directory that has it."""
    if not directories:
        return
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        names = sorted(set(pattern.findall(data)))
    for name in map(os.fsdecode, names):
        yield from islice(filter(Path.is_file, (each / name for each in directories)), 1)


def provide_libraries(
    built: BuiltCell, libraries: Sequence[SharedLibrary], store: Path
) -> dict[str, str]:
    """Fill the cell's library directory from `store`, with the libraries that the host needs.

    Return each library that is still missing, with the version needed if the host's is too old.
    """
    assert built.libraries
    artifacts = (t.artifact for t in built.project.targets.values() if t.type != "STATIC_LIBRARY")
    programs = [path for path in artifacts if path and path.is_file() and not built.under_wine]
    used: set[str] = set()
    wanted = {each.name for each in libraries if not each.is_fallback}
    built.libraries.mkdir()
    while True:
        wanted |= {each.name for each in libraries if each.loaded_by in wanted}
        for name in wanted - used:
            _link_or_copy(store / name, built.libraries / name)
        used |= wanted
        output = run_ldd(programs, built.tree.env)
        missing = dict.fromkeys(ABSENT_LIBRARY.findall(output), "") | dict(_TOO_OLD.findall(output))
        wanted |= {each.name for each in libraries if each.name in missing}
        if wanted == used:
            return missing


def _link_or_copy(file: Path, name: Path) -> None:
    try:
        name.hardlink_to(file)
    except OSError:
        clone(file, name)
