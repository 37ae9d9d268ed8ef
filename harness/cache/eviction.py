"""Keeps the cache within its size limit, by removing the least recently used entries.

An entry is a directory, such as a toolchain, a dependency or a cell's build. Runs that use it hold
a shared lock on its `.use` file. That file's time is the last use, and its content is the entry's
size, once that has been measured.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event

from harness.cache import layout
from harness.cache.layout import use_file, use_files
from harness.model.errors import UsageError
from harness.system import locks
from harness.system.files import cache_dir, move, remove_tree

_DEFAULT_LIMIT = "50G"
_UNITS = "KMGT"


def limit() -> int:
    """Return the cache's size limit in bytes, from HARNESS_CACHE_LIMIT or the default."""
    text = os.getenv("HARNESS_CACHE_LIMIT") or _DEFAULT_LIMIT
    found = re.fullmatch(rf"(\d+(?:\.\d+)?) ?([{_UNITS}])(?:I?B)?", text.strip().upper())
    if not found:
        raise UsageError(f"HARNESS_CACHE_LIMIT is '{text}'. Give a size such as 500M or 20G.")
    return int(float(found[1]) * 1000 ** (1 + _UNITS.index(found[2])))


def compiler_cache_limit() -> int:
    """Return ccache's share of the size limit. ccache evicts its own objects."""
    return limit() // 4


def use(entry: Path, held: ExitStack, stop: Event, *, changing: bool = False) -> None:
    """Protect an entry, which need not exist yet, from eviction until `held` closes.

    With `changing`, the entry's size is measured again afterwards.
    """
    if entry.is_relative_to(cache_dir()):
        held.enter_context(locks.hold(use_file(entry), stop, shared=True))
        use_file(entry).touch()
        if changing:
            held.callback(forget_size, entry)


def forget_size(entry: Path) -> None:
    """Forget an entry's recorded size, so that it is measured again."""
    if use_file(entry).exists():
        use_file(entry).write_text("")


def evict(*, before: float) -> list[Path]:
    """Remove entries last used before the given time until the rest fit, and return them."""
    room, records = limit() - compiler_cache_limit(), [*use_files()]
    if sum(map(_size_at_most, records)) <= room:
        return []
    entries = sorted((file.stat().st_mtime, file.with_suffix("")) for file in map(Path, records))
    sizes = {entry: _size(entry) for used, entry in entries if entry.exists()}
    excess = sum(sizes.values()) - room
    removed = []
    for used, entry in entries:
        is_due = excess > 0 and used < before and entry in sizes
        with ExitStack() as held:
            guards = [use_file(entry), *locks_for_unlinking(entry)] if is_due else []
            if is_due and all(locks.try_lock(guard, held) for guard in guards):
                discard(entry)
                excess -= sizes[entry]
                removed.append(entry)
    return removed


def locks_for_unlinking(entry: Path) -> list[Path]:
    """Return the locks that must be free before an entry with shared source files is removed.

    Removing a link changes the file's status, which the cells that run would take for a write.
    """
    if not (store := entry if layout.is_shared_store(entry) else layout.store_of(entry)):
        return []
    needed = [layout.linking_lock(layout.work_of(entry)), layout.store_lock(store)]
    return [lock for lock in needed if lock.exists()]


def forget_sizes_of_linked_cells(store: Path) -> None:
    """Have a store's cells measured again, since they may now hold files that it no longer does."""
    for home in layout.entries_of_work(store.parent):
        if layout.store_of(home) == store:
            forget_size(home)


def _size_at_most(record: str) -> int:
    """Return the size that a `.use` file stands for, which may be that of an entry that is gone."""
    with open(record, "rb", buffering=0) as file:  # noqa: PTH123
        if (size := file.read(32)).isdigit():
            return int(size)
    entry = Path(record).with_suffix("")
    return _size(entry) if entry.exists() else 0


def _size(entry: Path) -> int:
    """Return an entry's size, and record it without changing the time of last use."""
    record = use_file(entry)
    with suppress(ValueError):
        return int(record.read_text())
    size = size_of(entry)
    used = record.stat()
    record.write_text(str(size))
    os.utime(record, ns=(used.st_atime_ns, used.st_mtime_ns))
    return size


def size_of(path: Path) -> int:
    """Return the size in bytes of a file, or of all the files under a directory.

    A file with several names counts once. One that a cell shares counts for its store alone.
    """
    if path.is_file():
        return path.stat().st_size
    store = layout.store_of(path)
    counted = {file.inode() for file in _files_under(store)} if store else set()
    size = 0
    for file in _files_under(path):
        with suppress(OSError):
            if file.inode() not in counted:
                status = file.stat(follow_symlinks=False)
                size += status.st_size
                counted.update([status.st_ino] if status.st_nlink > 1 else [])
    return size


def _files_under(directory: Path | str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(directory) as children:
        for child in children:
            if child.is_dir(follow_symlinks=False):
                yield from _files_under(child.path)
            else:
                yield child


def discard(entry: Path) -> None:
    """Remove an entry. Rename it first, so that a kill cannot leave half of it under its name."""
    forget_size(entry)
    if layout.is_shared_store(entry):
        forget_sizes_of_linked_cells(entry)
    remains = entry.with_name(f".{entry.name}.evicted")
    remove_tree(remains)
    move(entry, remains)
    if (work := layout.work_of(entry)) != entry.parent:
        for link in filter(Path.is_symlink, work.iterdir()):
            if work / link.readlink() == entry:
                link.unlink(missing_ok=True)  # It gave a cell's directory its readable name.
    remove_tree(remains)
