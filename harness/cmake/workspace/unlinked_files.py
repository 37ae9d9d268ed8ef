"""Lists a source copy without its links to a store, at a cost that does not grow with those."""

import marshal
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from harness.cache.small_files import read_cached, write_cached
from harness.cmake.workspace.snapshot import SETTLED_NANOSECONDS, FileStatus
from harness.system.files import link_target

_RECORD = ".harness-listings"
_Children = list[tuple[str, bool]]
"""This has each name in a directory, and whether it is that of a directory."""


class UnlinkedFileLister:
    """A lister of directories that leaves out a cell's links, and skips what has not changed.

    A directory's ctime changes whenever a name is added to it or removed from it.
    """

    def __init__(self, home: Path, top: Path, linked: Collection[str], key: str = "") -> None:
        """`key` changes whenever `linked` does. Without one, nothing is kept between runs."""
        self.linked = linked
        self._file, self._top, self._key = home / _RECORD, f"{top}/", key
        self._known: dict[str, tuple[int, int, _Children]] = {}
        self._has_learnt = False
        if key and (stored := read_cached(self._file)):
            stored_key, known = marshal.loads(stored)
            self._known = known if stored_key == key else {}

    def children(self, path: str, status: os.stat_result) -> _Children:
        """Return what is in any directory, except for the links. `status` is the directory's."""
        if not f"{path}/".startswith(self._top):
            return self._list(path, "", ())
        prefix = f"{path}/"[len(self._top) :]
        known = self._known.get(prefix)
        if known and known[0] == status.st_ino and known[1] == status.st_ctime_ns:
            return known[2]
        is_settled = status.st_ctime_ns < time.time_ns() - SETTLED_NANOSECONDS
        children = self._list(path, prefix, self.linked)
        if is_settled:
            self._known[prefix] = status.st_ino, status.st_ctime_ns, children
            self._has_learnt = True
        return children

    def list_copy(self, skipped: Collection[str]) -> Iterator[tuple[str, FileStatus]]:
        """Yield all else that is in the copy, by its path from the top, each directory first."""
        with suppress(FileNotFoundError, NotADirectoryError):
            yield from self._walk("", os.lstat(self._top), skipped)

    def save(self) -> None:
        """Keep the listings for the next run."""
        if self._key and self._has_learnt:
            write_cached(self._file, marshal.dumps((self._key, self._known)))

    def _walk(
        self, prefix: str, status: os.stat_result, skipped: Collection[str]
    ) -> Iterator[tuple[str, FileStatus]]:
        try:
            for child, is_dir in self.children(f"{self._top}{prefix}"[:-1], status):
                if (name := prefix + child) not in skipped:
                    inner = os.lstat(path := self._top + name)
                    yield name, FileStatus.of(inner, link_target(path, inner))
                    if is_dir:
                        yield from self._walk(f"{name}/", inner, skipped)
        except (FileNotFoundError, PermissionError):
            return

    @staticmethod
    def _list(path: str, prefix: str, hidden: Collection[str]) -> _Children:
        with os.scandir(path) as entries:
            shown = (each for each in entries if prefix + each.name not in hidden)
            return [(each.name, each.is_dir(follow_symlinks=False)) for each in shown]
