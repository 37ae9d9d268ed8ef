"""Reads a file's `#include` lines, with what surrounds each of them."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from harness.system.files import text_if_readable

_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_DIRECTIVE = re.compile(r"\s*#\s*(\w*)\s*(.*)")
_NAME = re.compile(r'[<"]([^>"]+)[>"]')
_GUARD = re.compile(
    r"\s*#\s*(?:ifndef\s+|if\s*!\s*defined[\s(]*)(\w+)[ \t)]*\n\s*#\s*define\s+\1\b.*"
)
_ONLY_FOR_CXX = re.compile(r"if(def)? (defined\W*)?__cplusplus\W*")
_ONCE = re.compile(r"#\s*pragma\s+once")
_NOT_CODE = re.compile(r'\s*(extern\s*"C"\s*\{|\})?\s*')


class IncludeLine(NamedTuple):
    """One `#include` of a file."""

    name: str
    is_conditional: bool
    """If true, it stands in an `#if` other than the include guard or a test for C++."""
    follows_code: bool
    after_defining: str
    """The line before it defines this macro, as for a list that is included many times."""

    def may_name(self, header: Path) -> bool:
        """Say whether the line may include a header, going by the end of its path."""
        parts = tuple(part for part in PurePosixPath(self.name).parts if part != "..")
        return bool(parts) and header.parts[-len(parts) :] == parts


def has_include_guard(file: Path) -> bool:
    """Say whether a file has `#pragma once`, or begins as an include guard does."""
    text = code_of(file)
    return bool(_ONCE.search(text) or _GUARD.match(text))


def code_of(file: Path) -> str:
    """Return a file's text without its comments, and with continued lines joined."""
    text = text_if_readable(file).removeprefix("\ufeff").replace("\\\n", "")
    return _COMMENT.sub(lambda found: found[1] or " ", text)


def include_lines(file: Path) -> Iterator[IncludeLine]:
    """Yield the includes of a file, in every branch of its conditions."""
    text = _ONCE.sub("", code_of(file))
    guard = _GUARD.match(text)
    conditions: list[bool] = []
    has_code, defined = False, ""
    for line in text[guard.end() if guard else 0 :].splitlines():
        if not (directive := _DIRECTIVE.match(line)):
            has_code |= not _NOT_CODE.fullmatch(line)
            continue
        word, rest = directive.groups()
        if word.startswith("if"):
            conditions.append(not _ONLY_FOR_CXX.fullmatch(f"{word} {rest}".strip()))
        elif word in ("else", "elif", "endif"):
            conditions[-1:] = [True] * bool(conditions and word != "endif")
        elif word == "include" and (name := _NAME.match(rest)):
            yield IncludeLine(name[1], any(conditions), has_code, defined)
        defined = re.split(r"\W", rest)[0] if word == "define" else ""
