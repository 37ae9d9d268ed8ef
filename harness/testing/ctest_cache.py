"""Keeps CTest's list of tests, which takes it longer to print than quick cases take to run.

That is safe only while its scripts are plain declarations, and none has changed.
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


class _Kept(msgspec.Struct):
    key: str
    files: dict[str, str | None]
    listing: bytes


class _NotPlain(Exception):
    pass


def cached(build: Path, key: str, listing: Callable[[], bytes]) -> bytes:
    """`key` stands for all else that the list depends on."""
    with suppress(OSError, ValueError):
        kept = msgspec.msgpack.decode((build / _FILE).read_bytes(), type=_Kept)
        if kept.key == key and all(_digest(Path(f)) == was for f, was in kept.files.items()):
            return kept.listing
    fresh = listing()
    with suppress(OSError, ValueError, _NotPlain), replacing(build / _FILE) as draft:
        tops = ("CTestTestfile.cmake", "CTestCustom.cmake", "CTestCustom.ctest")
        files = {
            str(file): _digest(file) for top in tops for file in _read_from(build / top, set())
        }
        draft.write_bytes(msgspec.msgpack.encode(_Kept(key, files, fresh)))
    return fresh


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def _read_from(script: Path, seen: set[Path]) -> Iterator[Path]:
    """The script, and every file that it reads or looks for."""
    yield script
    if script in seen or not script.is_file():
        return
    seen.add(script)
    text = script.read_bytes()
    if _VARIABLE.search(text) or _SEARCHED_FOR.search(text):
        raise _NotPlain
    for command, rest in _COMMAND.findall(b"\n" + text):
        if command in _HARMLESS:
            continue
        if not (reference := _REFERENCE.fullmatch(command + b" " + rest)):
            raise _NotPlain
        path = script.parent / os.fsdecode(reference[2])
        yield from _read_from(path / "CTestTestfile.cmake" if command == b"subdirs" else path, seen)
