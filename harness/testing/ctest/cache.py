"""Caches CTest's list of tests, which takes longer to print than quick cases take to run.

The cache is valid only while CTest's scripts are plain declarations, and none has changed.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from harness.system.files import replacing

_FILE = ".harness-tests"
_COMMAND = re.compile(rb"\n[ \t]*(\w+)[ \t]*\(([^\n]*)")
_DECLARATIONS = {b"add_test", b"set_tests_properties", b"set_directory_properties", b"set"}
_HARMLESS = _DECLARATIONS | {b"else", b"endif"}
_REFERENCE = re.compile(rb'(include|subdirs|if EXISTS) "([^"\\]*)"\)\s*')
_VARIABLE = re.compile(rb"\$\w*\{")
# CTest looks for a program that has no whole path, and may find another one tomorrow. Discovery's
# placeholder for a program that is not built is never found.
_SEARCHED_FOR = re.compile(
    rb'add_test\(\s*(?>\[(=*)\[.*?\]\1\]|"[^"]*"|\S+)\s+(?>\[=*\[|"|)(?!/|\w:|\S+_NOT_BUILT\w*\))\S'
)


class _CachedCTestListing(msgspec.Struct):
    """A stored listing, with the digests of the scripts that it came from."""

    key: str
    files: dict[str, str | None]
    listing: bytes


class _UncacheableCTestScript(Exception):
    """A CTest script does more than declare tests, so its listing cannot be cached."""


def cached_listing(build: Path, key: str, listing: Callable[[], bytes]) -> bytes:
    """Return the cached listing of the build, or call `listing` and cache what it returns.

    `key` stands for everything but the scripts that the listing depends on.
    """
    with suppress(OSError, ValueError):
        kept = msgspec.msgpack.decode((build / _FILE).read_bytes(), type=_CachedCTestListing)
        if kept.key == key and all(_digest(Path(f)) == was for f, was in kept.files.items()):
            return kept.listing
    fresh = listing()
    with suppress(OSError, ValueError, _UncacheableCTestScript), replacing(build / _FILE) as draft:
        tops = ("CTestTestfile.cmake", "CTestCustom.cmake", "CTestCustom.ctest")
        files = {str(f): _digest(f) for top in tops for f in _read_from(build / top, set())}
        draft.write_bytes(msgspec.msgpack.encode(_CachedCTestListing(key, files, fresh)))
    return fresh


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def _read_from(script: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the script, and every file that it reads or looks for."""
    yield script
    if script in seen or not script.is_file():
        return
    seen.add(script)
    text = script.read_bytes()
    if _VARIABLE.search(text) or _SEARCHED_FOR.search(text):
        raise _UncacheableCTestScript
    for command, rest in _COMMAND.findall(b"\n" + text):
        if command in _HARMLESS:
            continue
        if not (reference := _REFERENCE.fullmatch(command + b" " + rest)):
            raise _UncacheableCTestScript
        path = script.parent / os.fsdecode(reference[2])
        yield from _read_from(path / "CTestTestfile.cmake" if command == b"subdirs" else path, seen)
