"""Decides whether two listings differ only in the values of `__LINE__`.

In machine code a line number is a constant like any other, so the evidence is in the sources: a
use of `__LINE__` has moved from the old value to the new one, and no such literal was edited.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from harness.cmake import SourceSnapshot
from harness.compare.kernels.source_dumps import without_comments
from harness.kernels import SOURCE_SUFFIXES

_HOST_ONLY = (".c", ".cc", ".cpp", ".cxx")
_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:\\\r?\n|.)*)", re.MULTILINE)
_WORD = re.compile(r"[A-Za-z_]\w*")
_LITERAL = re.compile(r"(?<![\w.])(0[xX][0-9a-fA-F]{1,8}|\d{1,9})[uUlL]*(?![\w.])")
_BRACKET = re.compile(r"[()]")
# Offsets in brackets, labels and references to symbols are no line numbers.
_NUMBER = re.compile(r"(?<![\w.\0+\[-])(0x[0-9a-f]+(?![\w\]])|(?<= )\d+(?=[^\"]*\"))")
_LONGEST_CALL = 4000


class SourceTexts:
    """The sources of one side that device code may come from. They are parsed only on demand."""

    def __init__(self, contents: Iterable[bytes] = ()) -> None:
        self._packed = [zlib.compress(content, 1) for content in contents]

    @classmethod
    def read(cls, snapshot: SourceSnapshot) -> "SourceTexts":
        return cls(_contents(snapshot))

    @cached_property
    def literals(self) -> Counter[int]:
        """Count how often each integer is written in the code."""
        words = (word.lower() for code in self._code for word in _LITERAL.findall(code))
        return Counter(int(word, 16 if word.startswith("0x") else 10) for word in words)

    @cached_property
    def uses(self) -> dict[int, set[str]]:
        """Map each line at which `__LINE__` may be expanded to the code there, without spaces."""
        pattern = re.compile(rf"\b(?:{'|'.join(self._macros())})\b\s*(\()?")
        uses: defaultdict[int, set[str]] = defaultdict(set)
        for code in self._code:
            line, counted = 1, 0
            for found in pattern.finditer(code):
                line, counted = line + code.count("\n", counted, found.start()), found.start()
                end = _end_of_call(code, found.end()) if found[1] else found.start()
                whole = code[code.rfind("\n", 0, counted) + 1 : code.find("\n", end)]
                # Compilers differ in which end of a call that spans lines gives the number.
                for number in (line, line + code.count("\n", counted, end)):
                    uses[number].add("".join(whole.split()))
        return dict(uses)

    @cached_property
    def _code(self) -> list[str]:
        texts = (zlib.decompress(each).decode(errors="replace") for each in self._packed)
        return [without_comments(text) + "\n" for text in texts]

    def _macros(self) -> set[str]:
        """Return `__LINE__`, and the macros that expand to it."""
        definitions = (each for code in self._code for each in _DEFINE.findall(code))
        bodies = [(name, {*_WORD.findall(body)}) for name, body in definitions]
        macros = {"__LINE__", "__builtin_LINE"}
        while more := {name for name, words in bodies if words & macros} - macros:
            macros |= more
        return macros


def differ_only_in_lines(old: str, new: str, before: SourceTexts, after: SourceTexts) -> bool:
    """Say whether every difference between two listings is a line number that has moved."""
    ours, theirs = _NUMBER.split(old), _NUMBER.split(new)
    if ours[::2] != theirs[::2]:
        return False
    pairs = {(a, b) for a, b in zip(ours[1::2], theirs[1::2], strict=True) if a != b}
    return all(_has_moved(_value(a), _value(b), before, after) for a, b in pairs)


def _value(number: str) -> int:
    return int(number, 16 if number.startswith("0x") else 10)


def _has_moved(old: int, new: int, before: SourceTexts, after: SourceTexts) -> bool:
    was_at_old, is_at_new = before.uses.get(old, set()), after.uses.get(new, set())
    has_left = was_at_old - after.uses.get(old, set()) or is_at_new - before.uses.get(new, set())
    was_edited = (
        before.literals[old] > after.literals[old] or after.literals[new] > before.literals[new]
    )
    return bool(was_at_old & is_at_new and has_left) and not was_edited


def _end_of_call(code: str, start: int) -> int:
    depth = 1
    for bracket in _BRACKET.finditer(code, start, start + _LONGEST_CALL):
        if not (depth := depth + (1 if bracket[0] == "(" else -1)):
            return bracket.start()
    return start


def _contents(snapshot: SourceSnapshot) -> Iterator[bytes]:
    for name, entry in snapshot.entries.items():
        if entry.is_file and name.endswith(SOURCE_SUFFIXES):
            with suppress(OSError):
                content = snapshot.taken_from.get(name, snapshot.top / name).read_bytes()
                if not name.endswith(_HOST_ONLY) or re.search(rb"__(global|device)__", content):
                    yield content
