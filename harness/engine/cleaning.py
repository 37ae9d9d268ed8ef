"""Removes what the harness made, known by its marks and names: a folder may hold others' too."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness.cmake.places import stand_in
from harness.cmake.tree import CELL_LOCK, STAMP, TRIAGE_WORK
from harness.system import locks, usage
from harness.system.files import cache_folder

_DIGEST = "[0-9a-f]{12}"
_NAMED = f".+-{_DIGEST}"
_SMALL = {
    "offers": _DIGEST,
    "probes": _DIGEST,
    "programs": _DIGEST,
    "templates": r"[\w.]+-[0-9a-f]{40}",
    "timings": _NAMED,
}


@dataclass(frozen=True)
class Item:
    kind: str
    path: Path
    locks: Sequence[Path] = ()
    """It is in use while one of these is held."""


def build_trees(work: Path | None) -> Iterator[Item]:
    """In that work folder, or in all of the cache's."""
    for folder in [work, stand_in(work)] if work else _matching(cache_folder() / "work", _NAMED):
        lock = locks.beside(folder / TRIAGE_WORK)
        triage = [lock] if lock.exists() else []
        for home in _matching(folder, ".+"):
            if (home / STAMP).is_file():
                yield Item("build trees", home, [*triage, usage.record_of(home), home / CELL_LOCK])
            elif home.name == TRIAGE_WORK and triage:
                yield Item("build trees", home, triage)


def downloads_and_caches() -> Iterator[Item]:
    """All the rest of the cache, but for the histories, which no run can make again."""
    cache = cache_folder()
    for kind in ("toolchains", "dependencies"):
        for entry in _matching(cache / kind, _NAMED):
            yield Item(kind, entry, [usage.record_of(entry), locks.beside(entry)])
    for entry in _matching(cache / "scans", _NAMED):
        yield Item("caches", entry, [usage.record_of(entry)])
    packages = cache / "downloads" / "packages"
    if usage.record_of(packages).exists():
        for entry in _matching(packages.parent, "packages|index"):
            yield Item("downloads", entry, [usage.record_of(packages)])
    for name, pattern in (("ccache", "[0-9a-f]"), *_SMALL.items()):
        yield from (Item("caches", entry) for entry in _matching(cache / name, pattern))


def remove(item: Item, *, really: bool) -> int | None:
    """Its size, or None if it is in use."""
    with ExitStack() as held:
        if not all(locks.try_lock(lock, held) for lock in item.locks if lock.exists()):
            return None
        size = usage.size_of(item.path)
        if sys.platform == "win32":
            held.close()  # It moves no folder in which a file is open: ours, or a run's.
        if really:
            usage.discard(item.path)
    return size


def _matching(folder: Path, pattern: str) -> list[Path]:
    """A link is someone else's, and so is what it leads to."""
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in children if re.fullmatch(pattern, path.name) and not path.is_symlink()]
