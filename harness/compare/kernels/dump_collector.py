"""Copies the dumps of each test process, before the next process can overwrite them."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path

from harness.cmake import FileStatus, list_tree
from harness.compare.kernels.dump_names import DumpName

_NOT_WRITTEN_BY_CASES = (".git", ".harness-tests", ".harness-pytest")
# Two writes within one tick of the file system's clock would get the same time.
_TICK_SECONDS = 0.02
_Process = tuple[str, tuple[str | None, ...]]
"""This is a binary, with the cases that one process of it runs."""


class DumpCollector:
    """The watcher of a side's directories, while its test processes run one at a time."""

    def __init__(
        self,
        directories: Sequence[Path],
        foreign: Sequence[Path],
        globs: Sequence[str],
        copies: Path,
    ) -> None:
        """`foreign` are directories of the harness, which may lie among the sources."""
        self._directories, self._foreign = directories, foreign
        self._globs, self._copies, self._numbers = globs, copies, count()
        self._statuses = {path: status for path, _, status in self._files()}
        self._written: set[Path] = set()
        self._last_write = 0.0
        self._copied: dict[_Process, dict[str, Path]] = {}
        self.errors: dict[str, str] = {}
        """This says why the dump with a path could not be copied."""

    def files(self) -> dict[DumpName, Path]:
        """Return the copy of each dump. Its test is a binary, with a case if that says more."""
        processes = Counter(binary for binary, _ in self._copied)
        files: dict[DumpName, Path] = {}
        for (binary, cases), copies in self._copied.items():
            case = cases[0] if len(cases) == 1 or processes[binary] > 1 else None
            test = f"{binary} {case}" if case else binary
            files |= {DumpName(name, test): copy for name, copy in copies.items()}
        return files

    @contextmanager
    def watching(self, binary: str, cases: Sequence[str | None]) -> Iterator[None]:
        """Copy the dumps that are written during the block, by a process with these cases."""
        time.sleep(max(0, self._last_write + _TICK_SECONDS - time.monotonic()))
        # The runner may have restored these files since the last process.
        for path in self._written:
            with suppress(OSError):
                self._statuses[path] = FileStatus.of(path.stat())
        yield
        for path, name, status in self._files():
            # A file that was there before counts only if the process has written it again.
            is_written, self._statuses[path] = self._statuses.get(path) != status, status
            if is_written and any(matches_dump(glob, name) for glob in self._globs):
                self._written.add(path)
                self._last_write = time.monotonic()
                if cases:
                    self._copy(path, name, (binary, tuple(cases)))

    def _copy(self, path: Path, name: str, process: _Process) -> None:
        (directory := self._copies / str(next(self._numbers))).mkdir()
        try:
            copy = shutil.copyfile(path, directory / path.name)
        except OSError as error:
            self.errors[name] = error.strerror or str(error)
        else:
            self._copied.setdefault(process, {})[name] = copy

    def _files(self) -> Iterator[tuple[Path, str, FileStatus]]:
        """Yield the path, name and status of each file that a case could write."""
        for top in self._directories:
            others = (each for each in (*self._directories, *self._foreign) if top in each.parents)
            skipped = {*_NOT_WRITTEN_BY_CASES, *(p.relative_to(top).as_posix() for p in others)}
            for name, status in list_tree(top, skipped):
                if status.is_file:
                    yield top / name, name, status


def matches_dump(glob: str, name: str) -> bool:
    """Say whether a glob matches a file, or a directory above it, from any directory on its path.

    Each test has a working directory of its own choice, from which it writes.
    """
    return _matches(["**", *glob.split("/"), "**"], name.split("/"))


def _matches(patterns: Sequence[str], parts: Sequence[str]) -> bool:
    if not patterns:
        return not parts
    if patterns[0] == "**":
        return any(_matches(patterns[1:], parts[at:]) for at in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], patterns[0]) and _matches(patterns[1:], parts[1:])
