"""The shared libraries that a cell's programs need: finding them, and leading the loader there."""

import mmap
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from harness.system import process
from harness.system.files import clone, real

LIBRARY_PATH_VARIABLE = "LD_LIBRARY_PATH"

# The C library goes with the host's loader, and a driver's libraries with its kernel.
_THE_HOSTS = re.compile(
    r"(ld-|ld64|linux-vdso|libc\.musl|libnss_|libnvidia-|libdrm|libze_intel)"
    r"|lib(c|m|mvec|dl|rt|pthread|util|anl|nsl|resolv|thread_db|cuda|cudadebugger|nvcuvid)\.so"
)
# They have to suit the host's mpirun.
_MPI = re.compile(r"lib(mpi|open-|pmix)")
_SYSTEM = re.compile(r"(/usr)?/lib\w*/")
_FOUND = re.compile(r"^\t(?:(\S+) => )?(/.*) \(0x\w+\)$", re.MULTILINE)
_ABSENT = re.compile(r"^\t(\S+) => not found", re.MULTILINE)
_TOO_OLD = re.compile(r"([^/\s]+): version `(.*?)' not found")
_NAMED = re.compile(rb"lib[\w+.-]{1,80}\.so(?:\.\d+)*")
_DLL = re.compile(rb"\0([\w+.-]{1,80}\.dll)(?=\0)")
_AT_ONCE = 100


class SharedLibrary(Struct, frozen=True, kw_only=True):
    """A shared library that a program loads. Manifests store these fields."""

    name: str
    spare: bool = False
    """It is used only where the host's own will not do."""
    loaded_by: str | None = None
    """The library that opens it by name, and with which alone it is used."""


@dataclass
class NeededLibraries:
    files: dict[SharedLibrary, Path] = field(default_factory=dict)
    by_path: set[Path] = field(default_factory=set)
    """Those that a program names in full."""

    def add(self, name: str, file: Path, loaded_by: str | None = None) -> bool:
        if _THE_HOSTS.match(name) or any(name == each.name for each in self.files):
            return False
        spare = bool(_SYSTEM.match(str(real(file))) or _MPI.match(name))
        self.files[SharedLibrary(name=name, spare=spare, loaded_by=loaded_by)] = file
        return True


def libraries_needed_by(
    programs: Sequence[Path], own: Collection[Path], env: Mapping[str, str]
) -> NeededLibraries:
    """Of ELF programs. `own` are the files that are packed anyway."""
    needed = NeededLibraries()

    def trace(files: Sequence[Path], loaded_by: str | None = None) -> None:
        for name, found in _FOUND.findall(_trace(files, env)):
            if real(Path(found)) in own:
                continue
            if name:
                needed.add(name, Path(found), loaded_by)
            elif not _THE_HOSTS.match(Path(found).name):
                needed.by_path.add(Path(os.path.normpath(found)))

    trace(programs)
    linked = dict(needed.files)
    private = [*dict.fromkeys(file.parent for each, file in linked.items() if not each.spare)]
    # What is opened by name, as NVRTC opens its builtins, no loader can tell.
    openers: list[tuple[Path, Sequence[Path], str | None]] = [(p, private, None) for p in programs]
    openers += [(file, [file.parent], each.name) for each, file in linked.items()]
    for opener, directories, name in openers:
        for file in _named_in(opener, _NAMED, directories):
            if real(file) != real(opener) and needed.add(file.name, file, name):
                trace([file], name)
    return needed


def dlls_needed_by(
    programs: Iterable[Path], own: Collection[Path], directories: Sequence[Path]
) -> NeededLibraries:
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
    if not directories:
        return
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        names = sorted(set(pattern.findall(data)))
    for name in map(os.fsdecode, names):
        yield from [directory / name for directory in directories if (directory / name).is_file()][
            :1
        ]


def provide_libraries(
    libraries: Sequence[SharedLibrary],
    store: Path,
    directory: Path,
    programs: Sequence[Path],
    env: Mapping[str, str],
) -> dict[str, str]:
    """Fills `directory`, which `env` leads to. Gives each library that is still amiss, and how."""
    used: set[str] = set()
    wanted = {each.name for each in libraries if not each.spare}
    directory.mkdir()
    while True:
        wanted |= {each.name for each in libraries if each.loaded_by in wanted}
        for each in libraries:
            if each.name in wanted - used:
                _share(store / each.name, directory / each.name)
        used |= wanted
        said = _trace(programs, env)
        amiss = dict.fromkeys(_ABSENT.findall(said), "") | dict(_TOO_OLD.findall(said))
        wanted |= {each.name for each in libraries if each.name in amiss}
        if wanted == used:
            return amiss


def _share(file: Path, name: Path) -> None:
    try:
        name.hardlink_to(file)
    except OSError:
        clone(file, name)


def _trace(programs: Sequence[Path], env: Mapping[str, str]) -> str:
    ldd = shutil.which("ldd") or shutil.which("ldd", path=os.defpath)
    batches = (programs[n : n + _AT_ONCE] for n in range(0, len(programs), _AT_ONCE))
    env = {**env, "LC_ALL": "C"}
    return "\n".join(
        process.run_process([ldd, *b], env=env, keep=2**28).output for b in batches if ldd
    )
