"""Decides whether two listings differ only in the values of `__LINE__`.

In machine code a line number is a constant like any other, so the evidence is in the sources. The
kernel's own code is the same on both sides, and a use of `__LINE__` in it has moved from the old
value to the new one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product

from harness.compare.kernels.definitions import WORD, Definition
from harness.compare.kernels.source_texts import SourceTexts

_BRACKET = re.compile(r"[()]")
# Offsets in brackets, labels and references to symbols are no line numbers.
_NUMBER = re.compile(r"(?<![\w.\0+\[-])(-?0x[0-9a-f]+(?![\w\]])|(?<= )\d+(?=[^\"]*\"))")
_CALLERS_LINE = re.compile(r"=[\s\w:]*(?:__builtin_LINE|source_location\s*::\s*current)\b")
_LONGEST_CALL = 4000
_WORD_SIZE = 2**32


class LineEvidence:
    """What the sources of two sides say about the line numbers in their kernels."""

    def __init__(self, before: SourceTexts, after: SourceTexts) -> None:
        self._before, self._after = _LineUses(before), _LineUses(after)

    def explains(self, old: str, new: str, old_name: str, new_name: str) -> bool:
        """Say whether every difference between a kernel's two listings is a line that has moved."""
        ours, theirs = _NUMBER.split(old), _NUMBER.split(new)
        if ours[::2] != theirs[::2]:
            return False
        pairs = {_values(a, b) for a, b in zip(ours[1::2], theirs[1::2], strict=True) if a != b}
        if not all(a in self._before.lines and b in self._after.lines for a, b in pairs):
            return False
        before, after = self._before.of_kernel(old_name), self._after.of_kernel(new_name)
        if before.keys() != after.keys():
            return False
        copies = (pair for code in before for pair in product(before[code], after[code]))
        return pairs <= {move for a, b in copies for move in zip(a, b, strict=False)}


class _LineUses:
    """The places in one side's sources at which the compiler takes the number of the line."""

    def __init__(self, sources: SourceTexts) -> None:
        self._sources = sources

    @cached_property
    def lines(self) -> set[int]:
        return {line for lines in self._uses.values() for line in lines}

    def of_kernel(self, name: str) -> dict[str, list[list[int]]]:
        """Map each definition that a kernel reaches, without spaces, to the uses in each copy."""
        found: defaultdict[str, list[list[int]]] = defaultdict(list)
        for definition in self._sources.reached_from(name):
            found["".join(definition.code.split())].append(self._uses.get(definition, []))
        return found

    @cached_property
    def _uses(self) -> dict[Definition, list[int]]:
        definitions = self._sources.definitions
        pattern = re.compile(rf"\b(?:{'|'.join(_line_takers(definitions))})\b\s*(\()?")
        return {each: [*_lines(each, pattern)] for each in definitions if not each.is_macro}


def _line_takers(definitions: Iterable[Definition]) -> set[str]:
    """Return `__LINE__`, the functions whose default argument is a line, and macros for either."""
    names, macros = {"__LINE__", "__builtin_LINE", "source_location"}, []
    for each in definitions:
        names.update(_functions_given_a_line(each.code))
        if each.is_macro:
            macros.append((each.names, {*WORD.findall(each.code)}))
    while more := {name for own, words in macros if words & names for name in own} - names:
        names |= more
    return names


def _functions_given_a_line(code: str) -> Iterator[str]:
    for default in _CALLERS_LINE.finditer(code):
        head, depth = code[max(0, default.start() - _LONGEST_CALL) : default.start()], 1
        for bracket in reversed([*_BRACKET.finditer(head)]):
            if not (depth := depth + (1 if bracket[0] == ")" else -1)):
                yield from WORD.findall(head[: bracket.start()])[-1:]
                break


def _lines(definition: Definition, uses: re.Pattern[str]) -> Iterator[int]:
    code, line, counted = definition.code, definition.line, 0
    for found in uses.finditer(code):
        line, counted = line + code.count("\n", counted, found.start()), found.start()
        end = _end_of_call(code, found.end()) if found[1] else counted
        # Compilers differ in which end of a call that spans lines gives the number.
        yield from (line, line + code.count("\n", counted, end))


def _values(old: str, new: str) -> tuple[int, int]:
    """Return the values of two constants, without their signs if both are negative."""
    a, b = (int(each, 16 if "0x" in each else 10) % _WORD_SIZE for each in (old, new))
    return (_WORD_SIZE - a, _WORD_SIZE - b) if min(a, b) >= _WORD_SIZE // 2 else (a, b)


def _end_of_call(code: str, start: int) -> int:
    depth = 1
    for bracket in _BRACKET.finditer(code, start, start + _LONGEST_CALL):
        if not (depth := depth + (1 if bracket[0] == "(" else -1)):
            return bracket.start()
    return start
