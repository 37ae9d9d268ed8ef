"""Looks for evidence that two benchmark programs are identical, so that neither has to run."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from harness.compare.benchmarks.changed_files import (
    CellFileRole,
    CellFiles,
    ChangedCellFile,
    changed_cell_files,
)
from harness.compare.benchmarks.loaded_image import loaded_image
from harness.system.loader import ABSENT_LIBRARY, FOUND_LIBRARY, run_ldd
from harness.testing import ProgramStart

_COMPILES_AT_RUN_TIME = (b"nvrtc", b"hiprtc", b"clBuildProgram")
_STARTS_PROGRAMS = (b"posix_spawn", b"execv", b"execl", b"popen\0", b"\0system\0")
_LOADS_AT_RUN_TIME = b"dlopen"


@dataclass(frozen=True)
class BuildDifferences:
    """What differs between two built cells, as far as it can reach a running program."""

    old: CellFiles
    new: CellFiles

    @cached_property
    def _changed(self) -> list[ChangedCellFile]:
        return changed_cell_files(self.old, self.new)

    def are_identical(self, old: ProgramStart, new: ProgramStart) -> bool:
        """Tell whether both start alike, load the same code, and find the same data."""
        # What a fixture or a launcher leaves for the program, or does to it, is not known.
        if old.fixtures or new.fixtures or old.build.emulator or new.build.emulator:
            return False
        if (words := _words(old, self.old)) != _words(new, self.new):
            return False
        with suppress(OSError, RuntimeError):
            if (image := self._common_image(old, new)) is not None:
                named = {*_own_words(new, self.new)}
                mentions = image + os.fsencode("\0".join(["", *words, ""]))
                program = PurePosixPath(self.new.neutral_text(new.program))
                others = (file for file in self._changed if file.path != program)
                return not any(_may_be_read(file, mentions, named) for file in others)
        return False

    def _common_image(self, old: ProgramStart, new: ProgramStart) -> bytes | None:
        """Return the project's own code that both programs load, or None if any code differs."""
        olds, news = loaded_files(old), loaded_files(new)
        if not olds or len(olds) != len(news):
            return None
        images = []
        for a, b in zip(olds, news, strict=True):
            if a == b:
                # Of a library from outside, only the name is searched. Any C library has dlopen.
                images.append(os.fsencode(a.name))
                continue
            images.append(self.old.neutral(loaded_image(a)))
            if images[-1] != self.new.neutral(loaded_image(b)):
                return None
        return b"\0".join(images)


def _words(start: ProgramStart, files: CellFiles) -> list[str]:
    """Return the directory, the command and the environment."""
    variables = [f"{name}={value}" for name, value in sorted(start.env.items())]
    return [*map(files.neutral_text, [f"{start.cwd}", *start.head, *start.arguments, *variables])]


def _own_words(start: ProgramStart, files: CellFiles) -> Iterator[PurePosixPath]:
    """Yield each argument, and each value that the test gives a variable, as a path."""
    settings = [*start.binary.listed("ENVIRONMENT"), *start.rule.env.values()]
    for word in [*start.head[:-1], *start.arguments, *settings]:
        for part in filter(None, word.rpartition("=")[2].split(os.pathsep)):
            yield PurePosixPath(files.neutral_text(os.path.normpath(start.cwd / part)))


def loaded_files(start: ProgramStart) -> Sequence[Path]:
    """Return the program and the libraries that it loads, or nothing if they are not known."""
    report = run_ldd([start.program], start.env)
    paths = [Path(path) for _, path in FOUND_LIBRARY.findall(report)]
    is_static = "not a dynamic executable" in report or "statically linked" in report
    search = f"{start.env.get('LD_LIBRARY_PATH', '/')}:{start.env.get('LD_PRELOAD', '/')}"
    depends_on_cwd = not all(map(os.path.isabs, filter(None, search.split(":"))))
    if ABSENT_LIBRARY.search(report) or depends_on_cwd or not (paths or is_static):
        return []
    return [start.program, *(path.resolve() for path in paths)]


def _may_be_read(file: ChangedCellFile, mentions: bytes, named: set[PurePosixPath]) -> bool:
    """Tell whether a program may read a file. Which data it reads is not known, so any may be."""
    if file.role is CellFileRole.DATA or not named.isdisjoint([file.path, *file.path.parents]):
        return True
    if any(sign in mentions for sign in _STARTS_PROGRAMS):
        return True  # What another program reads is not known either.
    if file.role is CellFileRole.LIBRARY:
        return _LOADS_AT_RUN_TIME in mentions
    is_source = file.role in (CellFileRole.UNIT, CellFileRole.HEADER)
    if is_source and any(sign in mentions for sign in _COMPILES_AT_RUN_TIME):
        return True
    # A benchmark of a parser may read a directory of headers.
    parents = (parent for parent in file.path.parents if parent.parts[1:2] == ("<source>",))
    spellings = (os.fsencode(f"{parent}{end}") for parent in parents for end in ("\0", "/\0"))
    if file.role is CellFileRole.HEADER and any(each in mentions for each in spellings):
        return True
    # A unit's name is in a program for the sake of __FILE__.
    name = os.fsencode(file.path.name)
    return file.role is not CellFileRole.UNIT and (
        name + b"\0" in mentions or name + b" " in mentions
    )
