"""Parses the commands of a CMake file, without running any."""

import re
from collections.abc import Iterator

_QUOTED = r'"(?:\\.|[^"\\])*"'
_TOKEN = re.compile(
    r"#\[(?P<c>=*)\[.*?\](?P=c)\]|#[^\n]*"
    r"|\[(?P<b>=*)\[(?P<bracketed>.*?)\](?P=b)\]"
    rf"|(?P<quoted>{_QUOTED})|(?P<parenthesis>[()])"
    rf'|(?P<word>(?:\\.|[^\s()#"\\])(?:\\.|[^\s()#"\\]|{_QUOTED})*)',
    re.DOTALL,
)
_TRUE = ("1", "ON", "YES", "TRUE", "Y")


def parse_cmake_commands(text: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each command's name, in lower case, and its arguments. Malformed text is skipped."""
    name, depth = "", 0
    arguments: list[str] = []
    for token in _TOKEN.finditer(text):
        if token["parenthesis"] == "(":
            depth += 1
        elif token["parenthesis"] and depth == 1:
            yield name.lower(), tuple(arguments)
            name, depth, arguments = "", 0, []
        elif token["parenthesis"]:
            depth = max(0, depth - 1)
        elif not depth:
            name = token["word"] or name
        elif token["quoted"]:
            arguments.append(token["quoted"][1:-1])
        elif (word := token["word"] or token["bracketed"]) is not None:
            arguments.append(word)


def is_cmake_true(value: str) -> bool:
    """Say whether a value is one of CMake's named constants for true."""
    return value.upper() in _TRUE


def referenced_variables(text: str) -> list[str]:
    """Return the variables that the text reads with `${...}`."""
    return re.findall(r"\$\{(\w+)\}", text)
