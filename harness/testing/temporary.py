"""A cell's temporary folder, and the copies of it that keep parallel tests from colliding.

Under CTest all tests share one folder, so each meets what those before it have left. Here a
process gets a folder to itself, which starts with those leftovers and hands its own back.
"""

import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from threading import Lock

from harness.system.files import remove_tree

LEFT_AT = ".harness-left"
"""In a cell's folder: when its tests began, and then each time that one left a temporary file."""
# Many suites leave a file for each test, so only so much is copied for every process.
_MOST_LEFTOVERS = 16
_MOST_FILES = 32
_LARGEST = 2**20

Contents = frozenset[tuple[str, int, int]]
"""The name, size and time of each file under one leftover."""


def _files(path: str, name: str = "") -> Iterator[tuple[str, int, int]]:
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        yield name, 0, 0
        for entry in os.scandir(path):
            yield from _files(entry.path, f"{name}/{entry.name}")
    else:
        # A pipe or a socket cannot be copied.
        is_plain = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        yield name, status.st_size if is_plain else _LARGEST + 1, status.st_mtime_ns


def _contents(path: Path) -> Contents | None:
    """Return what a leftover holds, or None if it is too large to be passed on."""
    with suppress(OSError):
        files = frozenset(islice(_files(str(path)), _MOST_FILES + 1))
        if len(files) <= _MOST_FILES and sum(size for _, size, _ in files) <= _LARGEST:
            return files
    return None


class TemporaryFolder:
    """The folder that a cell's tests would share under CTest."""

    def __init__(self, path: Path, home: Path) -> None:
        """`home` is the cell's folder."""
        self.path = path
        self._record = home / LEFT_AT
        self._names: dict[str, None] = {}
        """What it holds, the oldest first."""
        self._lock = Lock()
        path.mkdir(exist_ok=True)
        self._record.unlink(missing_ok=True)

    def begin(self, moment: float) -> None:
        """Record that whatever is written after this moment is written by a test."""
        self._record.write_text(f"{moment}\n")

    def copy_to(self, own: Path) -> dict[str, Contents]:
        """Give a process's folder the latest leftovers, and return what it got."""
        given = {}
        with self._lock:
            for name in islice(reversed(self._look()), _MOST_LEFTOVERS):
                if contents := _contents(source := self.path / name):
                    with suppress(OSError):
                        if source.is_dir() and not source.is_symlink():
                            shutil.copytree(source, own / name, symlinks=True)
                        else:
                            shutil.copy2(source, own / name, follow_symlinks=False)
                        given[name] = contents
        return given

    def take_from(self, own: Path, given: dict[str, Contents]) -> bool:
        """Apply what a process did to its folder. Return whether it left or removed anything."""
        with self._lock, suppress(OSError):
            now = {name: _contents(own / name) for name in os.listdir(own)}  # noqa: PTH208
            changed = [n for n in {*now, *given} if n not in given or now.get(n) != given[n]]
            for name in changed:
                remove_tree(self.path / name)
                self._names.pop(name, None)
                if now.get(name):
                    (own / name).rename(self.path / name)
            if changed:
                self._look()
            return bool(changed)
        return True

    def check(self) -> None:
        """Take note of what a process has left that used this very folder."""
        with self._lock:
            self._look()

    def _look(self) -> dict[str, None]:
        self.path.mkdir(exist_ok=True)  # A test may have removed it.
        names = set(os.listdir(self.path))  # noqa: PTH208
        if names != self._names.keys():
            if new := sorted(names - self._names.keys()):
                with self._record.open("a") as record:
                    print(time.time(), file=record)
            self._names = dict.fromkeys([*(name for name in self._names if name in names), *new])
        return self._names
