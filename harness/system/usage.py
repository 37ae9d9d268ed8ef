"""Keeps the cache within its size limit, by removing what was used longest ago.

An entry is a folder: a toolchain, a dependency or a cell's work. Its `.use` file, beside it, is
locked by the runs that use it, dated by the last of them, and holds its size once that is known.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event

from harness.model.errors import UsageError
from harness.system import locks
from harness.system.files import cache_folder, move, remove_tree

_DEFAULT_LIMIT = "50G"
_UNITS = "KMGT"
_ENTRIES = (
    "toolchains/*",
    "dependencies/*",
    "scans/*",
    "work/*/*",
    "work/*/.triage/*/*",
    "downloads/packages",
)


def limit() -> int:
    text = os.getenv("HARNESS_CACHE_LIMIT") or _DEFAULT_LIMIT
    found = re.fullmatch(rf"(\d+(?:\.\d+)?) ?([{_UNITS}])(?:I?B)?", text.strip().upper())
    if not found:
        raise UsageError(f"HARNESS_CACHE_LIMIT is '{text}'. Give a size such as 500M or 20G.")
    return int(float(found[1]) * 1000 ** (1 + _UNITS.index(found[2])))


def compiler_cache_limit() -> int:
    """Its share of the limit. It evicts for itself."""
    return limit() // 4


def use(entry: Path, held: ExitStack, stop: Event, *, changing: bool = False) -> None:
    """Keeps an entry, which need not exist yet, from being removed until `held` closes."""
    if entry.is_relative_to(cache_folder()):
        held.enter_context(locks.hold(record_of(entry), stop, shared=True))
        record_of(entry).touch()
        if changing:
            held.callback(changed, entry)


def changed(entry: Path) -> None:
    """Has it measured again."""
    if record_of(entry).exists():
        record_of(entry).write_text("")


def evict(*, before: float) -> list[Path]:
    """Removes entries that were last used before that time, until the rest fit. Returns them."""
    cache = cache_folder()
    records = (record for pattern in _ENTRIES for record in cache.glob(f"{pattern}.use"))
    entries = sorted((r.stat().st_mtime, r.with_suffix("")) for r in records)
    sizes = {entry: _size(entry) for used, entry in entries if entry.exists()}
    excess = sum(sizes.values()) - (limit() - compiler_cache_limit())
    removed = []
    for used, entry in entries:
        if excess > 0 and used < before and entry in sizes and _remove(entry):
            excess -= sizes[entry]
            removed.append(entry)
    return removed


def record_of(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.use")


def _size(entry: Path) -> int:
    record = record_of(entry)
    with suppress(ValueError):
        return int(record.read_text())
    size = size_of(entry)
    used = record.stat()
    record.write_text(str(size))
    os.utime(record, ns=(used.st_atime_ns, used.st_mtime_ns))
    return size


def size_of(path: Path) -> int:
    return path.stat().st_size if path.is_file() else sum(_file_sizes(path))


def _file_sizes(folder: Path) -> Iterator[int]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                yield Path(parent, name).lstat().st_size


def _remove(entry: Path) -> bool:
    with ExitStack() as held:
        if not locks.try_lock(record_of(entry), held):
            return False
        discard(entry)
    return True


def discard(entry: Path) -> None:
    """Half of a toolchain must never be found under its name, even after a kill."""
    changed(entry)
    remains = entry.with_name(f".{entry.name}.evicted")
    remove_tree(remains)
    move(entry, remains)
    remove_tree(remains)
