"""Finds where a cell's files name the directories in which they were built.

A path in a program cannot change its length. An optimiser also cuts it into pieces of 8 or 16
bytes, and puts those anywhere. So a moved cell gets paths that differ in their first 8 bytes only,
and it is enough to find the first piece.
"""

import mmap
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

PREFIX_BYTES = 8

_PIECE = 16
_PROGRAMS = (b"\x7fELF", b"MZ")
_NAME_GOES_ON = re.compile(rb"[\w-]")
_MOVABS = re.compile(rb"[\x48\x49][\xb8-\xbf]")
_NEARBY = 1024


def find_embedded_paths(file: Path, roots: Sequence[bytes]) -> bool | tuple[int, ...]:
    """For a program, the offsets. For text, whether it names any. Other data is left alone."""
    if not file.stat().st_size:
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:4].startswith(_PROGRAMS) and data.find(b"\0") >= 0:
            long_enough = (root for root in roots if len(root) >= PREFIX_BYTES)
            return tuple(sorted({at for root in long_enough for at in _beginnings(data, root)}))
        return any(data.find(root) >= 0 for root in roots) and data.find(b"\0") < 0


def _beginnings(data: mmap.mmap, root: bytes) -> Iterator[int]:
    at = data.find(root[:PREFIX_BYTES])
    while at >= 0:
        text = data[at : at + len(root) + 256]
        if text.startswith(root):
            if not _NAME_GOES_ON.match(text, len(root)):
                yield at
        elif _is_vector(at, text, root) or _is_immediate(data, at, root):
            yield at
        at = data.find(root[:PREFIX_BYTES], at + PREFIX_BYTES)


def _is_vector(at: int, text: bytes, root: bytes) -> bool:
    """What follows a piece is any other constant. What follows in another path exists."""
    if at % _PIECE or len(root) < _PIECE or not text.startswith(root[:_PIECE]):
        return False
    alike = len(os.path.commonprefix([text, root]))  # noqa: RUF071
    rest = re.split(rb"[/:\0]", text[alike:], maxsplit=1)[0]
    return not os.path.lexists(text[:alike] + rest) or (not rest and alike % _PIECE == 0)


def _is_immediate(data: mmap.mmap, at: int, root: bytes) -> bool:
    if not _MOVABS.fullmatch(data[at - 2 : at]):
        return False
    code = data[max(at - _NEARBY, 0) : at + _NEARBY]
    return all(
        root[n : n + PREFIX_BYTES] in code
        for n in range(PREFIX_BYTES, len(root) - PREFIX_BYTES + 1, PREFIX_BYTES)
    )
