"""Manages the temporary directories of test processes, and keeps parallel tests from colliding.

Under CTest all tests share one directory, so each sees what those before it have left. Here a
process gets a directory to itself, which starts with those leftovers and hands its own back.
"""

import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from threading import Lock

from harness.system.files import remove_tree
from harness.testing.files.snapshot import walk_files

TEMPORARY = "tmp"
LEFTOVER_TIMES_FILE = ".harness-left"
"""This file in a cell's directory says when its tests began, and when each left a file."""
# Many suites leave a file for each test, so only so much is copied for every process.
_MOST_LEFTOVERS = 16
_MOST_FILES = 32
_LARGEST = 2**20
_COPIED = (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)

LeftoverContents = frozenset[tuple[str, int, int]]
"""This holds the name, size and time of each file under one leftover."""


class ScratchDirectoryPool:
    """A pool of empty directories for test processes. Making one can cost more than a case does."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._free: list[Path] = []

    def take(self) -> Path:
        """Return a directory that holds only an empty temporary directory."""
        with suppress(IndexError):
            return self._free.pop()
        directory = Path(tempfile.mkdtemp(prefix="", dir=self._parent))
        (directory / TEMPORARY).mkdir()
        return directory

    def give_back(self, directory: Path) -> None:
        """Empty the directory, or remove it if that takes more than removing the reports."""
        with suppress(OSError):
            if not os.listdir(f"{directory}/{TEMPORARY}"):  # noqa: PTH208
                for name in set(os.listdir(directory)) - {TEMPORARY}:  # noqa: PTH208
                    os.unlink(f"{directory}/{name}")  # noqa: PTH108
                self._free.append(directory)
                return
        shutil.rmtree(directory, ignore_errors=True)


def _contents(path: Path) -> LeftoverContents | None:
    """Return what a leftover holds, or None if it is too large to be passed on."""
    with suppress(OSError):
        top, is_directory = str(path), stat.S_ISDIR(path.lstat().st_mode)
        found = dict(islice(walk_files(top, is_directory, watched=False), _MOST_FILES + 1))
        # A pipe or a socket cannot be copied.
        is_plain = all(stat.S_IFMT(each.mode) in _COPIED for each in found.values())
        size = sum(each.size for each in found.values())
        if is_plain and len(found) <= _MOST_FILES and size <= _LARGEST:
            return frozenset(
                (name.removeprefix(top), each.size, 0 if stat.S_ISDIR(each.mode) else each.modified)
                for name, each in found.items()
            )
    return None


class SharedTempDirectory:
    """The temporary directory that a cell's tests would share under CTest."""

    def __init__(self, path: Path, home: Path) -> None:
        """Create the directory. `home` is the cell's directory."""
        self.path = path
        self._record = home / LEFTOVER_TIMES_FILE
        self._names: dict[str, None] = {}
        """The directory holds these names, the oldest first."""
        self._lock = Lock()
        path.mkdir(exist_ok=True)
        self._record.unlink(missing_ok=True)

    def begin(self, moment: float) -> None:
        """Record that whatever is written after this moment is written by a test."""
        self._record.write_text(f"{moment}\n")

    def copy_to(self, own: Path) -> dict[str, LeftoverContents]:
        """Give a process's directory the latest leftovers, and return what it got."""
        given = {}
        with self._lock:
            for name in islice(reversed(self._list_leftovers()), _MOST_LEFTOVERS):
                if contents := _contents(source := self.path / name):
                    with suppress(OSError):
                        if source.is_dir() and not source.is_symlink():
                            shutil.copytree(source, own / name, symlinks=True)
                        else:
                            shutil.copy2(source, own / name, follow_symlinks=False)
                        given[name] = contents
        return given

    def take_from(self, own: Path, given: dict[str, LeftoverContents]) -> bool:
        """Apply what a process did to its directory. Return whether it left or removed anything."""
        with self._lock, suppress(OSError):
            now = {name: _contents(own / name) for name in os.listdir(own)}  # noqa: PTH208
            changed = [n for n in {*now, *given} if n not in given or now.get(n) != given[n]]
            for name in changed:
                remove_tree(self.path / name)
                self._names.pop(name, None)
                if now.get(name):
                    (own / name).rename(self.path / name)
            if changed:
                self._list_leftovers()
            return bool(changed)
        return True

    def note_leftovers(self) -> None:
        """Note the files that a process has left after using this directory itself."""
        with self._lock:
            self._list_leftovers()

    def _list_leftovers(self) -> dict[str, None]:
        self.path.mkdir(exist_ok=True)  # A test may have removed it.
        names = set(os.listdir(self.path))  # noqa: PTH208
        if names != self._names.keys():
            if new := sorted(names - self._names.keys()):
                with self._record.open("a") as record:
                    print(time.time(), file=record)
            self._names = dict.fromkeys([*(name for name in self._names if name in names), *new])
        return self._names
