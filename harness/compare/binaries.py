"""Reads the size and the exported symbols of a cell's programs and libraries, and compares them."""

import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.cmake import CMakeTarget
from harness.compare.side import BuiltSide
from harness.model.comparison import BinaryChange, ChangeKind
from harness.model.results import first_few
from harness.system import process

_LINKED = ("EXECUTABLE", "SHARED_LIBRARY", "MODULE_LIBRARY", "STATIC_LIBRARY")
_SYMBOL = re.compile(r"[\da-f-]+ (?P<type>\S) (?P<name>.+)")
_WEAK = "WwVvu"
# nvcc makes these global, and puts a hash of the source's path in their names.
_OF_ONE_SOURCE = re.compile(
    r"__(cudaRegisterLinkedBinary|fatbinwrap|nv_module_id|nv_static)_|_GLOBAL__N_|_INTERNAL_"
    r"|\(anonymous namespace\)"
)
_ELF, _WINDOWS = b"\x7fELF", b"MZ"


@dataclass(frozen=True)
class LinkedFile:
    """The size of one program or library, and the symbols that it exports."""

    bytes: int
    symbols: frozenset[str] | None
    """This is None for a program, and for a library whose symbols could not be read."""


@dataclass(frozen=True)
class SideBinaries:
    """The programs and libraries of one side, by the names of their targets."""

    files: dict[str, LinkedFile] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def read_side_binaries(side: BuiltSide) -> SideBinaries:
    """Measure each program and library that the side has built."""
    found, of_windows = SideBinaries(), []
    for name, target in side.built.project.targets.items():
        if not (target.type in _LINKED and (path := target.artifact) and path.is_file()):
            continue
        symbols = None
        if target.type != "EXECUTABLE":
            if path.suffix == ".lib" or _starts_with(path, _WINDOWS):
                of_windows.append(name)
            elif isinstance(listed := _exported_symbols(side, target, path), str):
                found.errors.append(f"the symbols of {name} in {side.name} are unknown: {listed}")
            else:
                symbols = listed
        found.files[name] = LinkedFile(path.stat().st_size, symbols)
    if of_windows:
        found.notes.append(
            f"the symbols of Windows libraries are not read: {first_few(of_windows)}"
        )
    return found


def _exported_symbols(side: BuiltSide, target: CMakeTarget, path: Path) -> frozenset[str] | str:
    """Return the symbols that a library's users can link to, or why nm could not list them."""
    env, context = side.built.tree.env, side.run.context
    names = filter(None, [side.run.model.cache.get("CMAKE_NM"), "nm"])
    if not (nm := next(filter(None, (shutil.which(n, path=env["PATH"]) for n in names)), None)):
        return "there is no nm. Install binutils."
    table = "--dynamic" if _starts_with(path, _ELF) else "--extern-only"
    # Which inline functions a static library holds is the optimiser's choice, and no interface.
    left_out = _WEAK if target.type == "STATIC_LIBRARY" else ""
    symbols = set()

    def read(line: str) -> None:
        found = _SYMBOL.fullmatch(line)
        if found and found["type"] not in left_out and not _OF_ONE_SOURCE.search(found["name"]):
            symbols.add(found["name"])

    with context.jobserver.hold():
        command = [nm, "--defined-only", "--demangle", table, str(path)]
        done = process.run_process(command, env=env, on_line=read, stop=context.stop)
    return frozenset(symbols) if done.ok else f"nm ended with {done.ending}"


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def compare_binaries(
    old: Mapping[str, LinkedFile], new: Mapping[str, LinkedFile]
) -> Iterator[BinaryChange]:
    """Yield each program or library that is added or removed, or has another size or symbols."""
    for name in sorted({*old, *new}):
        before, after = old.get(name), new.get(name)
        sizes = before.bytes if before else None, after.bytes if after else None
        if not (before and after):
            kind = ChangeKind.ADDED if after else ChangeKind.REMOVED
            yield BinaryChange(name=name, change=kind, bytes=sizes)
            continue
        added = removed = frozenset[str]()
        if before.symbols is not None and after.symbols is not None:
            added, removed = after.symbols - before.symbols, before.symbols - after.symbols
        if added or removed or before.bytes != after.bytes:
            yield BinaryChange(
                name=name,
                change=ChangeKind.CHANGED,
                bytes=sizes,
                symbols_added=tuple(sorted(added)),
                symbols_removed=tuple(sorted(removed)),
            )
