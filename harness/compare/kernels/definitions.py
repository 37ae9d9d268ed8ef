"""Splits C++ source into its macros and its declarations at namespace scope, with their names.

This is no parser. It gives a declaration too many names rather than too few.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

WORD = re.compile(r"[A-Za-z_]\w*")

_QUOTED = re.compile(r""""(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'""")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(?:define[ \t]+(\w+))?(?:\\\r?\n|.)*", re.MULTILINE)
_PUNCTUATION = re.compile(r"[{}()\[\];]")
_OPENS_SCOPE = re.compile(r"(?:\bnamespace\b[\w\s:]*|\bextern\s*)$")
_ANGLES = re.compile(r"<[^<>]*>")
_TYPE = re.compile(r"\b(?:struct|class|union|enum)\b")
_NAMED = re.compile(r"(\w+)\s*(?:[(\[{=;,]|:(?!:)|final\b|::(?=\s*~?\w+\s*\())")
_NO_NAME = re.compile(r"__\w+__|decltype|alignas|noexcept|const|static_assert|requires|void")
_INVOCATION = re.compile(r"\s*[A-Z][A-Z\d_]*\s*\(([^()]*)")


class Definition(NamedTuple):
    """A macro, or a whole function, class or variable."""

    names: frozenset[str]
    code: str
    line: int
    """The code starts on this line of its file."""
    is_macro: bool = False
    arguments: frozenset[str] = frozenset()
    """If a macro makes the definition, it may paste these words into other names."""


def definitions_in(code: str) -> Iterator[Definition]:
    """Yield the definitions of a source that has no comments."""
    line, counted = 1, 0
    for found in _DIRECTIVE.finditer(code):
        line, counted = line + code.count("\n", counted, found.start()), found.start()
        if found[1]:
            yield Definition(frozenset([found[1]]), found[0], line, is_macro=True)
    code = _DIRECTIVE.sub(lambda found: "\n" * found[0].count("\n"), code)
    line, counted = 1, 0
    for start, end, outline in _declarations(_QUOTED.sub(lambda each: " " * len(each[0]), code)):
        line, counted = line + code.count("\n", counted, start), start
        text = code[start:end]
        arguments = WORD.findall(call[1]) if (call := _INVOCATION.match(text)) else ()
        yield Definition(_names(outline, text), text, line, arguments=frozenset(arguments))


def _declarations(code: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start and the end of each declaration, and its text with empty brackets."""
    start, copied, depth, outline = 0, 0, 0, ""
    for found in _PUNCTUATION.finditer(code):
        mark, end = found[0], found.end()
        if depth:
            depth += (mark in "{([") - (mark in "})]")
            copied = end
            if depth or mark != "}" or not _is_function(outline):
                continue
        elif mark in "([" or (
            mark == "{" and not _OPENS_SCOPE.search(outline + code[copied : end - 1])
        ):
            outline, depth = outline + code[copied:end], 1
            continue
        else:
            outline += code[copied:end]
        if mark != "{" and WORD.search(outline):
            yield start, end, outline
        start, copied, outline = end, end, ""
    if depth:
        yield start, len(code), outline


def _is_function(outline: str) -> bool:
    """Say whether a declaration ends with its braces, and needs no semicolon."""
    head = _without_angles(outline)
    is_initialiser = re.search(r"\(.*[:,]\s*\w+\s*\{$", head, re.DOTALL)
    return "operator" in head or not (
        "(" not in head or "=" in head or is_initialiser or _TYPE.search(head.rpartition("(")[2])
    )


def _names(outline: str, text: str) -> frozenset[str]:
    head = _without_angles(outline)
    if re.search(r"\benum\b", head):
        names = _NAMED.findall(text.replace("}", ","))
    elif re.search(r"\boperator\b", head):
        # Code reaches an operator through the types of its operands.
        names = re.findall(r"\w+(?=\s*::|[\s&*]+\w+\s*[,)]|\s*<)", text.partition("{")[0])
    else:
        names = _NAMED.findall(re.sub(r"=[^,;]*", "=", head))
    return frozenset(name for name in names if not _NO_NAME.fullmatch(name))


def _without_angles(text: str) -> str:
    count = 1
    while count:
        text, count = _ANGLES.subn("", text)
    return text
