"""Translates CMake's regular expressions, which look like Python's but differ.

They work on bytes, a backslash only ever quotes, braces are literal, and `c++` or `.*?` is an
error.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

_PIECE = re.compile(rb"(\[\^?+\]?+[^]]*\]|\\.|.)([*+?]*)", re.DOTALL)
_SPECIAL = {b".": b".", b"^": rb"(?:\A)", b"$": rb"(?:\Z)"}
_ANCHORS = (b"^", b"$")
# CMake refuses more of either.
_MOST_GROUPS = 31
_MOST_BYTES = 65_535


class _InvalidRegex(Exception):
    """CMake would refuse to compile the regular expression."""


def regex_matches(pattern: str, output: bytes) -> bool:
    """Return whether the pattern matches. As in CTest, an invalid pattern matches nothing."""
    compiled = _compiled(pattern)
    return bool(compiled and compiled.search(output))


def is_valid_regex(pattern: str) -> bool:
    """Return whether CMake can compile the pattern."""
    return _compiled(pattern) is not None


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[bytes] | None:
    pieces = _pieces(b"%b)" % pattern.encode())
    try:
        text, _, repeat = _group(pieces)
        return None if repeat or next(pieces, None) else re.compile(text, re.DOTALL)
    except _InvalidRegex:
        return None


def _pieces(pattern: bytes) -> Iterator[tuple[bytes, ...]]:
    """Yield each atom of the pattern, with its quantifier."""
    groups = 0
    for piece in _PIECE.finditer(pattern):
        groups += piece[1] == b"("
        if groups > _MOST_GROUPS or len(pattern) > _MOST_BYTES:
            raise _InvalidRegex
        yield piece.groups()


def _group(pieces: Iterator[tuple[bytes, ...]]) -> tuple[bytes, bool, bytes]:
    """Translate a group. Return its text, whether it always consumes a byte, and its quantifier."""
    text, widths = b"", [False]
    for atom, repeat in pieces:
        if atom == b")":
            return b"(?:%b)" % text, all(widths), repeat
        if atom in (b"[", b"*", b"+", b"?") or (repeat and atom in (b"(", b"|")):
            raise _InvalidRegex
        if atom == b"|":
            text += atom
            widths.append(False)
            continue
        if atom == b"(":
            part, is_wide, repeat = _group(pieces)
        else:
            part, is_wide = _atom(atom), atom not in _ANCHORS
        if repeat[1:] or (repeat in (b"*", b"+") and not is_wide):
            raise _InvalidRegex
        text += part + repeat
        widths[-1] |= is_wide and repeat in (b"", b"+")
    raise _InvalidRegex


def _atom(atom: bytes) -> bytes:
    if not atom.startswith(b"["):
        return _SPECIAL.get(atom) or re.escape(atom[-1:])
    is_negated = atom.startswith(b"[^")
    members = b"".join(b"\\x%02x-\\x%02x" % ends for ends in _ranges(atom[1 + is_negated : -1]))
    return b"[%b%b]" % (b"^" * is_negated, members)


def _ranges(written: bytes) -> Iterator[tuple[int, int]]:
    """Yield the ranges of a character class. One range's end may begin the next, as in `a-c-e`."""
    place = 0
    while place < len(written):
        if written[place : place + 1] == b"-" and 0 < place < len(written) - 1:
            first, last = written[place - 1], written[place + 1]
            if first > last:
                raise _InvalidRegex
            yield first, last
            place += 2
        else:
            yield written[place], written[place]
            place += 1
