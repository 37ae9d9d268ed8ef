"""Records which files of a cell's source copy are links to a store, and whether they held."""

import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event

import msgspec

from harness.cache import eviction, layout
from harness.cmake.cell_dir import CHECKPOINTS, load_record, save_record
from harness.cmake.workspace.cell_paths import SOURCE_COPY_DIR
from harness.cmake.workspace.shared_store import SharedFileStore, opened_directory
from harness.system import locks
from harness.system.files import remove_tree

_RECORD = ".harness-links"
_UNCHECKED = ".harness-unchecked"
_SEARCHABLE = stat.S_IRUSR | stat.S_IXUSR


class _LinkState(msgspec.Struct):
    """The saved state of a cell's links."""

    trusted_since: float
    """No result that the cell gave from this time on has seen a shared file change."""
    version: str = ""
    """The links were made to this version of the store."""
    directories: dict[str, int] = {}
    """This has the inode of each directory that leads to a link, by its path from the top."""
    private: set[str] = set()
    """The cell has its own copies of these files of the store."""


class CellLinks:
    """The links from one cell's source copy to a store. The caller holds the cell's lock."""

    def __init__(self, home: Path, top: Path) -> None:
        """`top` is the top directory of the source copy."""
        self.home, self.top = home, top
        self._state = load_record(home / _RECORD, _LinkState) or _LinkState(time.time())

    @staticmethod
    def were_ever_made(home: Path) -> bool:
        """Say whether the cell in this directory shares files, or has done so."""
        return (home / _RECORD).exists()

    @property
    def trusted_since(self) -> float:
        """Return the time from which no result of the cell has seen a shared file change."""
        return self._state.trusted_since

    @property
    def private(self) -> Collection[str]:
        """Return the store's files of which the cell has its own copies."""
        return self._state.private

    def lead_to(self, store: SharedFileStore) -> bool:
        """Say whether the links were made to the store as it is now."""
        return bool(store.version) and self._state.version == store.version

    def are_complete(self, store: SharedFileStore) -> bool:
        """Say whether the cell has a link to every file of a store in which none has changed."""
        return self.lead_to(store) and not self.private and not self._moved_directories()

    def make(self, store: SharedFileStore, stop: Event) -> None:
        """Link to every file of the store, whose lock is held alone."""
        if layout.store_of(self.home) != store.directory:
            self.remove()
        elif self._moved_directories():
            self._remove_copy()  # Links may lie anywhere in it.
        self._save(_LinkState(self.trusted_since))
        (self.home / layout.STORE_NAME_FILE).write_text(store.directory.name)
        self.top.parent.mkdir(exist_ok=True)
        directories: dict[str, int] = {}
        present: dict[str, int] = {}
        for name in sorted({"", *_with_parents(store.names)}):
            directories[name] = _make_directory(path := f"{self.top}/{name}".removesuffix("/"))
            with os.scandir(path) as children:
                prefix = name and f"{name}/"
                present |= {prefix + child.name: child.inode() for child in children}
        store.link(self.top, present, stop)
        self._save(_LinkState(self.trusted_since, store.version, directories))
        eviction.forget_size(self.home)

    def remove(self) -> None:
        """Remove the source copy if it has links, without disturbing the cells that are running."""
        if not (store := layout.store_of(self.home)):
            return
        self._save(_LinkState(self.trusted_since))
        with ExitStack() as held:
            is_idle = not store.is_dir() or locks.try_lock(layout.store_lock(store), held)
            self._remove_copy(None if is_idle else SharedFileStore(store))
        (self.home / layout.STORE_NAME_FILE).unlink()
        eviction.forget_size(self.home)

    def make_private(self, names: Iterable[str]) -> None:
        """Stop counting these files as links, so that the next update of the copy replaces them."""
        if added := set(names) - self._state.private:
            self._state.private |= added
            self._save(self._state)

    def misplaced(self, store: SharedFileStore) -> set[str]:
        """Return the links whose directory was moved, replaced or closed. That alters no ctime."""
        if not (moved := tuple(f"{name}/" if name else "" for name in self._moved_directories())):
            return set()
        return {name for name in store.names if name.startswith(moved)} - self._state.private

    def unreliable(self, store: SharedFileStore) -> set[str]:
        """Return the links that are misplaced, or that the store's last check found changed."""
        return {*store.changed} - self._state.private | self.misplaced(store)

    def begin_use(self) -> None:
        """Record that the cell's steps are about to read files that another cell might write."""
        (self.home / _UNCHECKED).write_text(self._state.version)

    def end_use(self, *, is_trusted: bool) -> None:
        """Record the check that followed the steps. If it failed, void all that they made."""
        if not is_trusted:
            remove_tree(self.home / CHECKPOINTS)
            self._state.trusted_since = time.time()
            self._save(self._state)
        (self.home / _UNCHECKED).unlink(missing_ok=True)

    def check_after_kill(self) -> None:
        """Make the check that a killed run did not get to, if there was such a run."""
        with suppress(FileNotFoundError):
            version = (self.home / _UNCHECKED).read_text()
            directory = layout.store_of(self.home)
            store = SharedFileStore(directory) if directory else None
            if store and version and version == store.version:
                store.check()
                self.end_use(is_trusted=not self.unreliable(store))
            else:
                self.end_use(is_trusted=False)

    def _moved_directories(self) -> list[str]:
        directories = self._state.directories
        if not self.top.is_symlink():
            with suppress(OSError), opened_directory(self.top) as top:
                return [n for n, inode in directories.items() if _open_inode(n, top) != inode]
        return [*directories]

    def _remove_copy(self, busy_store: SharedFileStore | None = None) -> None:
        self.end_use(is_trusted=False)  # What the build and the tests wrote there goes with it.
        for copy in self.home.glob(f"{SOURCE_COPY_DIR}*"):
            (busy_store.retire if busy_store and not copy.is_symlink() else remove_tree)(copy)

    def _save(self, state: _LinkState) -> None:
        self._state = state
        save_record(self.home / _RECORD, state)


def _with_parents(files: Iterable[str]) -> Iterator[str]:
    """Yield each directory that leads to one of the files, once. The top has the empty name."""
    seen = set()
    for name in {file.rpartition("/")[0] for file in files}:
        while name not in seen:
            seen.add(name)
            yield name
            name = name.rpartition("/")[0]


def _make_directory(path: str) -> int:
    """Have a directory that its owner may write at the path, and return its inode."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR((status := os.lstat(path)).st_mode):
            if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                Path(path).chmod(status.st_mode | stat.S_IRWXU)
            return status.st_ino
        remove_tree(Path(path))
    Path(path).mkdir()
    return os.lstat(path).st_ino


def _open_inode(name: str, top: int) -> int | None:
    """Return the inode of a directory that its owner may list, or None if there is none."""
    try:
        status = os.lstat(name or ".", dir_fd=top)
    except OSError:
        return None
    is_open = stat.S_ISDIR(status.st_mode) and status.st_mode & _SEARCHABLE == _SEARCHABLE
    return status.st_ino if is_open else None
