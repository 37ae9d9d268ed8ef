"""Checks that a directory in the cache still has the files that the harness left in it.

Without this check, the project would be blamed for a damaged compiler. It usually costs one `stat`
per file.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from harness.cache.small_files import read_cached, write_cached
from harness.system.files import version_of

_FILE = ".harness-inventory"
# Merely using a directory changes these. `Testing` is CTest's.
_IGNORED = {_FILE.encode(), b".git", b"__pycache__", b"Testing"}

_FileRecords = dict[bytes, tuple[int, int, int]]
"""This maps each file's relative path to its size, modification time and checksum."""


def record_files(directory: Path) -> None:
    """Record the directory's files. It may then be copied, or restored from a CI cache."""
    top = os.fsencode(directory)
    files = {
        name: (status.st_size, status.st_mtime_ns, checksum_of(top + b"/" + name))
        for name, status in _listing(top, b"")
    }
    if files:
        write_cached(directory / _FILE, msgspec.msgpack.encode(files))


def is_intact(directory: Path) -> bool:
    """Tell whether every recorded file is unchanged.

    Extra files do no harm, and a directory with no record is trusted.
    """
    try:
        return _is_intact(directory, version_of(directory / _FILE))
    except (FileNotFoundError, NotADirectoryError):
        return True


@lru_cache(256)
def _is_intact(directory: Path, _version: str) -> bool:
    if (content := read_cached(directory / _FILE)) is None:
        return False
    files, copied = msgspec.msgpack.decode(content, type=_FileRecords), False
    top = os.fsencode(directory) + b"/"
    try:
        for name, (size, time, checksum) in files.items():
            status = os.stat(top + name)  # noqa: PTH116 (a Path costs more than the call)
            if status.st_size != size:
                return False
            if status.st_mtime_ns != time:
                if checksum != checksum_of(top + name):
                    return False
                files[name], copied = (size, status.st_mtime_ns, checksum), True
    except (FileNotFoundError, NotADirectoryError):
        return False
    if copied:
        write_cached(directory / _FILE, msgspec.msgpack.encode(files))
    return True


def _listing(directory: bytes, prefix: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
    with suppress(OSError), os.scandir(directory) as children:
        for child in (child for child in children if child.name not in _IGNORED):
            if child.is_dir(follow_symlinks=False):
                yield from _listing(child.path, prefix + child.name + b"/")
            elif child.is_file(follow_symlinks=False):
                yield prefix + child.name, os.stat(child.path)  # noqa: PTH116


def checksum_of(file: bytes) -> int:
    """Return the CRC-32 of a file's content."""
    checksum = 0
    with open(file, "rb", buffering=0) as opened:  # noqa: PTH123
        while chunk := opened.read(2**18):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
