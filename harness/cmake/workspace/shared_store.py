"""Keeps one copy of a project's source files, to which the cells of a work directory link.

A write through any link changes the file's ctime, which no program can set back. Making or removing
a link changes it too, so that is done only while no cell of the store runs. While one does, any new
ctime is therefore a sign that the file can no longer be relied on.
"""

import hashlib
import marshal
import os
import platform
import shutil
import stat
import time
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from threading import Event, Lock
from typing import NamedTuple

from harness.cache import eviction
from harness.cache.small_files import read_cached, write_cached
from harness.cmake.workspace.permissions import mode_of_copy
from harness.cmake.workspace.snapshot import FileStatus, SourceSnapshot
from harness.launcher.identity import content
from harness.model.errors import RunStopped
from harness.system.files import move, remove_tree, version_of

_COPY_BYTES = 2**20
_TICK_SECONDS = 0.002


class _StoreIndex(NamedTuple):
    """The saved list of a store's files. Its tuples are all in the same order."""

    version: str = ""
    """This changes whenever a file is added, dropped, or found with another ctime."""
    sources: str = ""
    """This is a digest of the sources that the store was filled from."""
    choice: str = ""
    """This is a digest of the rules that chose among them."""
    host: str = ""
    """This machine filled the store. Another may see its times late, over a network."""
    names: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    """These are the files' names in the store."""
    ctimes: tuple[int, ...] = ()
    link_counts: tuple[int, ...] = ()


def read_origins(file: Path) -> dict[str, tuple[FileStatus, str]] | None:
    """Return the status and digest that each of a store's files had in the user's sources."""
    if not (stored := read_cached(file)):
        return None
    return {name: (FileStatus(*row[:4]), row[4]) for name, row in marshal.loads(stored).items()}


def has_contents(path: str, origin: FileStatus, digest: str) -> bool:
    """Say whether the path is a true copy of a source file, in its contents, mode and time."""
    with suppress(OSError):
        return _looks_like(os.lstat(path), origin) and content(path) == digest
    return False


def _looks_like(status: os.stat_result, origin: FileStatus) -> bool:
    # The copy of a file from the future has the time at which it was made.
    has_time = status.st_mtime_ns == origin.modified or origin.modified > time.time_ns()
    return has_time and (status.st_mode, status.st_size) == (mode_of_copy(origin.mode), origin.size)


class SharedFileStore:
    """A directory of source files, with the ctime that each had when it was last known to be good.

    `fill`, `link` and `record` may be called only while the store's lock is held alone.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.origins_file = directory / "origins"
        self._files, self._retired = directory / "files", directory / "retired"
        self._index_file = directory / "index"
        self._loaded = self._version_of_index()
        stored = read_cached(self._index_file)
        self._index = _StoreIndex(*marshal.loads(stored)) if stored else _StoreIndex()
        self._checking, self._checked_at = Lock(), -1
        self._left_out: tuple[SourceSnapshot, dict[str, FileStatus]] | None = None
        self.changed: frozenset[str] = frozenset()
        """The last check found that these files had changed."""

    @property
    def version(self) -> str:
        """Return a text that stays the same for as long as links to the store stay good."""
        return self._index.version

    @cached_property
    def names(self) -> frozenset[str]:
        """Return the paths of the stored files, from the top of the sources."""
        return frozenset(self._index.names)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self._index.names)}

    def entries_left_out(self, snapshot: SourceSnapshot) -> dict[str, FileStatus]:
        """Return the snapshot's directories, and its files that are not in the store."""
        if not (self._left_out and self._left_out[0] is snapshot):
            entries, stored = snapshot.entries.items(), self.names
            self._left_out = snapshot, {name: each for name, each in entries if name not in stored}
        return self._left_out[1]

    @property
    def is_outdated(self) -> bool:
        """Say whether another process has filled the store or linked to it since it was loaded."""
        return self._loaded != self._version_of_index()

    def holds(self, sources: str) -> bool:
        """Say whether this machine filled the store from the sources that have this digest."""
        return (self._index.sources, self._index.host) == (sources, platform.node())

    def is_filled(self, sources: str, choice: str) -> bool:
        """Say whether the store has this choice of these sources, with no file changed."""
        is_same = self.holds(sources) and self._index.choice == choice
        return not self.check() and is_same and self.origins_file.exists()

    def check(self) -> frozenset[str]:
        """Return the files that have changed. Threads that wait for one check share the next."""
        asked = time.monotonic_ns()
        with self._checking:
            if self._checked_at <= asked:
                began, index = time.monotonic_ns(), self._index
                ctimes = tuple(each.st_ctime_ns if each else -1 for each in self._statuses())
                if ctimes != index.ctimes:
                    rows = zip(index.names, index.ctimes, ctimes, strict=True)
                    self.changed = frozenset(name for name, then, now in rows if then != now)
                self._checked_at = began
            return self.changed

    def has_only_lost_links(self, name: str, link: str, origin: FileStatus) -> bool:
        """Say whether a changed file is still at `link`, and seems only to have fewer names."""
        with suppress(OSError):
            status, had = os.lstat(link), self._index.link_counts[self._places[name]]
            is_same = os.path.samestat(status, os.lstat(self._path_of(name)))
            return is_same and status.st_nlink < had and _looks_like(status, origin)
        return False

    def fill(
        self,
        snapshot: SourceSnapshot,
        names: Collection[str],
        sources: str,
        choice: str,
        stop: Event,
    ) -> None:
        """Make the store hold good copies of the named sources, and no others. Call `check` first.

        A file that the user has changed since the snapshot is left out.
        """
        self._files.mkdir(exist_ok=True)
        entries, digests, old = snapshot.entries, snapshot.contents, self._index
        keys = {name: _key(name, entries[name], digests[name]) for name in names}

        def is_good(name: str, key: str) -> bool:
            if keys.get(name) != key or name not in self.changed:
                return keys.get(name) == key
            # Removing a cell changes every file. Any other change may have left a stray link.
            path, origin = f"{self._files}/{key}", entries[name]
            return self.has_only_lost_links(name, path, origin) and content(path) == digests[name]

        good = {key for name, key in zip(old.names, old.keys, strict=True) if is_good(name, key)}
        for key in set(os.listdir(self._files)) - good:  # noqa: PTH208
            remove_tree(self._files / key)
        for name in [name for name, key in keys.items() if key not in good]:
            if stop.is_set():
                raise RunStopped
            if not _copy(f"{snapshot.top}/{name}", f"{self._files}/{keys[name]}", entries[name]):
                del keys[name]
        origins = {name: (*entries[name][:4], digests[name]) for name in keys}
        self.origins_file.unlink(missing_ok=True)
        write_cached(self.origins_file, marshal.dumps(origins))
        version, host = uuid.uuid4().hex, platform.node()
        self._index = _StoreIndex(version, sources, choice, host, (*keys,), (*keys.values(),))
        eviction.forget_size(self.directory)
        eviction.forget_sizes_of_linked_cells(self.directory)

    def link(self, top: Path, present: Mapping[str, int], stop: Event) -> None:
        """Give a source copy, which has its directories already, a link to each stored file.

        `present` has the inode of all that is in those directories, by its path from the top.
        """
        rows = zip(self._index.names, self._index.keys, self._inodes, strict=True)
        with opened_directory(self._files) as files, opened_directory(top) as copy:
            for name, key in [
                (name, key) for name, key, inode in rows if present.get(name) != inode
            ]:
                if stop.is_set():
                    raise RunStopped
                if name in present:
                    remove_tree(top / name)
                os.link(key, name, src_dir_fd=files, dst_dir_fd=copy)

    @cached_property
    def _inodes(self) -> list[int]:
        return [status.st_ino if status else -1 for status in self._statuses()]

    def retire(self, tree: Path) -> None:
        """Take over a directory with links to the store, to remove it once no cell is running."""
        self._retired.mkdir(exist_ok=True)
        move(tree, self._retired / uuid.uuid4().hex)
        eviction.forget_size(self.directory)

    @property
    def has_retired_trees(self) -> bool:
        return self._retired.exists()

    def record(self, snapshot: SourceSnapshot) -> None:
        """Save the files' ctimes after links were made or removed, as those of good files."""
        if self.has_retired_trees:
            remove_tree(self._retired)
            eviction.forget_size(self.directory)
        ctimes, counts, changed = [], [], []
        for name, status in zip(self._index.names, self._statuses(), strict=True):
            # A program that no run started, such as a test run by hand, may have written meanwhile.
            if not (status and _looks_like(status, snapshot.entries[name])):
                changed.append(name)
                status = None
            ctimes.append(status.st_ctime_ns if status else 0)
            counts.append(status.st_nlink if status else 0)
        self._index = self._index._replace(ctimes=(*ctimes,), link_counts=(*counts,))
        self._index_file.unlink(missing_ok=True)
        write_cached(self._index_file, marshal.dumps(tuple(self._index)))
        self.changed, self._loaded = frozenset(changed), self._version_of_index()
        self._wait_for_tick()

    def _wait_for_tick(self) -> None:
        """Wait for the file system's clock to move on, so that the next write gets a new ctime."""
        self._files.touch()
        recorded = version_of(self._files)
        while version_of(self._files) == recorded:
            time.sleep(_TICK_SECONDS)
            self._files.touch()

    def _statuses(self) -> Iterator[os.stat_result | None]:
        if not self._files.is_dir():
            yield from (None for _ in self._index.keys)
            return
        with opened_directory(self._files) as files:
            for key in self._index.keys:
                try:
                    yield os.lstat(key, dir_fd=files)
                except OSError:
                    yield None

    def _path_of(self, name: str) -> Path:
        return self._files / self._index.keys[self._places[name]]

    def _version_of_index(self) -> str:
        with suppress(OSError):
            return version_of(self._index_file)
        return ""


@contextmanager
def opened_directory(directory: Path) -> Iterator[int]:
    """Yield a directory's descriptor. Names are found faster from there than by a full path."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _key(name: str, origin: FileStatus, digest: str) -> str:
    """Return a file's name in the store. Equal files stay apart, as they are in the sources."""
    text = f"{name}\0{origin.mode} {origin.modified} {digest}"
    return hashlib.blake2b(os.fsencode(text), digest_size=12).hexdigest()


def _copy(original: str, copy: str, origin: FileStatus) -> bool:
    """Copy a source file into the store. Return False if it is no longer as the run found it."""
    try:
        reading = open(original, "rb", buffering=0)  # noqa: PTH123, SIM115
    except FileNotFoundError:
        return False
    with reading, open(copy, "wb") as writing:  # noqa: PTH123
        shutil.copyfileobj(reading, writing, min(origin.size + 1, _COPY_BYTES))
        is_same = FileStatus.of(os.fstat(reading.fileno())) == origin
    os.chmod(copy, stat.S_IMODE(mode_of_copy(origin.mode)))  # noqa: PTH101
    # ninja would configure again and again for a file from the future.
    modified = min(origin.modified, time.time_ns())
    os.utime(copy, ns=(modified, modified))
    return is_same
