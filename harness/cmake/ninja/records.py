"""Reads and writes `.ninja_log` and `.ninja_deps`, in which ninja records the steps that it ran.

A file of a version that is not known here counts as empty, as it would for another ninja.
"""

import os
import struct
from array import array
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

LOG, DEPS = ".ninja_log", ".ninja_deps"
_LOG_HEADER = "# ninja log v7"
_DEPS_HEADER = b"# ninjadeps\n" + struct.pack("=i", 4)
_SIZE, _DEPS_START = struct.Struct("=I"), struct.Struct("=iII")
_IS_DEPS = 1 << 31


@dataclass(frozen=True)
class NinjaLogEntry:
    """One line of `.ninja_log`: when a step ran, and a hash of its command."""

    start: str
    end: str
    modified: int
    """ninja runs the step again if an input is newer than this time, in nanoseconds."""
    command: str


@dataclass(frozen=True)
class NinjaDepsEntry:
    """One record of `.ninja_deps`: the files that the compiler read for an object."""

    modified: int
    """ninja compiles the object again if the object is newer than this time."""
    files: tuple[str, ...]


def read_record_file(path: Path) -> bytes:
    """Return the content of one of ninja's files, or nothing if it cannot be read."""
    with suppress(OSError):
        return path.read_bytes()
    return b""


def parse_log(content: bytes) -> dict[str, NinjaLogEntry]:
    """Return the last entry of each output."""
    header, *lines = os.fsdecode(content).split("\n")
    rows = (line.split("\t") for line in lines[:-1] if header == _LOG_HEADER)
    whole = (row for row in rows if len(row) == 5 and row[2].isdecimal())
    return {
        name: NinjaLogEntry(start, end, int(at), hashed) for start, end, at, name, hashed in whole
    }


def format_log(entries: Mapping[str, NinjaLogEntry]) -> bytes:
    """Return the content of a `.ninja_log` with these entries."""
    lines = (
        f"{e.start}\t{e.end}\t{e.modified}\t{name}\t{e.command}" for name, e in entries.items()
    )
    return os.fsencode("\n".join([_LOG_HEADER, *lines, ""]))


def parse_deps(content: bytes) -> dict[str, NinjaDepsEntry]:
    """Return the last entry of each object, up to the first record that is damaged."""
    paths: list[str] = []
    entries = {}
    at = len(_DEPS_HEADER) if content.startswith(_DEPS_HEADER) else len(content)
    with suppress(struct.error, IndexError, ValueError):
        while at < len(content):
            (size,) = _SIZE.unpack_from(content, at)
            start, at = at + _SIZE.size, at + _SIZE.size + (size & ~_IS_DEPS)
            if at > len(content):
                break
            if size & _IS_DEPS:
                output, low, high = _DEPS_START.unpack_from(content, start)
                numbers = array("I", content[start + _DEPS_START.size : at])
                files = tuple(map(paths.__getitem__, numbers))
                entries[paths[output]] = NinjaDepsEntry(high << 32 | low, files)
            elif content[start:at].endswith(_checksum(len(paths))):
                paths.append(os.fsdecode(content[start : at - _SIZE.size].rstrip(b"\0")))
            else:
                break
    return entries


def headers_by_object(build: Path) -> dict[str, tuple[str, ...]]:
    """Return the files that the compiler read for each object of a build directory."""
    return {name: each.files for name, each in parse_deps(read_record_file(build / DEPS)).items()}


def format_deps(entries: Mapping[str, NinjaDepsEntry]) -> bytes:
    """Return the content of a `.ninja_deps` with these entries."""
    paths = dict.fromkeys(chain(entries, *(entry.files for entry in entries.values())))
    numbers = {path: number for number, path in enumerate(paths)}
    records = [_DEPS_HEADER]
    for path, number in numbers.items():
        name = os.fsencode(path)
        record = name + bytes(-len(name) % 4) + _checksum(number)
        records += [_SIZE.pack(len(record)), record]
    for output, entry in entries.items():
        high, low = divmod(entry.modified, 1 << 32)
        record = _DEPS_START.pack(numbers[output], low, high)
        record += array("I", map(numbers.__getitem__, entry.files)).tobytes()
        records += [_SIZE.pack(len(record) | _IS_DEPS), record]
    return b"".join(records)


def _checksum(number: int) -> bytes:
    return struct.pack("=i", ~number)
