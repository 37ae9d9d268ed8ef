"""Finds and removes what the harness made, for `harness clean`.

It recognises its own directories by their stamps and names, since others may lie beside them.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness.cache import eviction, layout
from harness.cache.layout import TRIAGE_WORK, CacheArea, use_file
from harness.cmake import CELL_LOCK, STAMP
from harness.system import locks

_UNLOCKED_AREAS = (
    CacheArea.CCACHE,
    CacheArea.OFFERS,
    CacheArea.PROBES,
    CacheArea.PROGRAMS,
    CacheArea.TEMPLATES,
    CacheArea.TIMINGS,
)


@dataclass(frozen=True)
class RemovablePath:
    """A file or directory that `harness clean` may remove, unless a run is using it."""

    kind: str
    """The summary adds up sizes under this heading."""
    path: Path
    locks: Sequence[Path] = ()
    """The path is in use while any of these locks is held."""


def build_trees(work: Path | None) -> Iterator[RemovablePath]:
    """Yield the build trees in the given work directory, or else in all of those in the cache."""
    for directory in [work, layout.substitute_work(work)] if work else CacheArea.WORK.entries():
        lock = locks.beside(directory / TRIAGE_WORK)
        triage = [lock] if lock.exists() else []
        # The stores come last, so that the files that the cells share are counted once.
        for home in sorted(layout.entries_of_work(directory), key=layout.is_shared_store):
            if (home / STAMP).is_file():
                guards = [*triage, use_file(home), home / CELL_LOCK]
                guards += eviction.locks_for_unlinking(home)
                yield RemovablePath("build trees", home, [*dict.fromkeys(guards)])
            elif home.name == TRIAGE_WORK and triage:
                yield RemovablePath("build trees", home, triage)


def downloads_and_caches() -> Iterator[RemovablePath]:
    """Yield the rest of the cache, except the histories, which no run can make again."""
    for area in (CacheArea.TOOLCHAINS, CacheArea.DEPENDENCIES):
        for entry in area.entries():
            yield RemovablePath(area.path.name, entry, [use_file(entry), locks.beside(entry)])
    for entry in CacheArea.SCANS.entries():
        yield RemovablePath("caches", entry, [use_file(entry)])
    if (lock := use_file(layout.conda_packages())).exists():
        for entry in CacheArea.DOWNLOADS.entries():
            yield RemovablePath("downloads", entry, [lock])
    for area in _UNLOCKED_AREAS:
        yield from (RemovablePath("caches", entry) for entry in area.entries())


def remove_cache_entries(item: RemovablePath, *, dry_run: bool) -> int | None:
    """Remove the item, unless this is a dry run. Return its size, or None if it is in use."""
    with ExitStack() as held:
        if not all(locks.try_lock(lock, held) for lock in item.locks if lock.exists()):
            return None
        size = eviction.size_of(item.path)
        if sys.platform == "win32":
            held.close()  # Windows cannot move a directory in which a lock file is open.
        if not dry_run:
            eviction.discard(item.path)
    return size
