"""Reads a TOML file as any editor may have saved it, and refuses one that exceeds the limits."""

import json
import re
import tomllib
import unicodedata
from itertools import accumulate
from pathlib import Path
from typing import Any

MOST_MEBIBYTES = 1
DEEPEST = 16

# The closing quotes are optional, so that a string without them is not scanned again and again.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^\\"]++|\\.|"(?!""))*+"{0,5}|"(?:[^\\"\n]++|\\.)*+"?'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"(?:\.[\w \t-]++){{{DEEPEST}}}")
_LONG_WORD = re.compile(r"\b\w{256}")
_TWICE = re.compile("Cannot (overwrite|declare|mutate|redefine)|Duplicate")
_HINTS = {
    r"^\s*(```|~~~)": "Remove the Markdown fence.",
    "[\u2018\u2019\u201c\u201d\u201e]": "Write straight quotes in place of the curly ones.",
    r"""\[.*("[^",]+"|'[^',]+'|\d)\s+["'\d]""": "Put a comma between the values.",
    r'"[^"]*\\': "Put a path with backslashes in 'single quotes'.",
    r"=[^\"'#]*\b(?!true\b|false\b)[A-Za-z][\w+.-]*\s*([],}#]|$)": (
        "Put a word in quotes, unless it is true or false, in lower case."
    ),
}


def read_toml(path: Path, *, mebibytes: int = MOST_MEBIBYTES) -> dict[str, Any]:
    """Read a TOML file. Raise OSError, or a ValueError that says what is wrong with its content."""
    with path.open("rb") as file:
        data = file.read(mebibytes * 2**20 + 1)
    if len(data) > mebibytes * 2**20:
        raise ValueError(f"the file is over the limit of {mebibytes} MiB. Is it the right one?")
    text = _decoded(data)
    _check_nesting(_STRING_OR_COMMENT.sub(" x ", text))
    try:
        # As floats, the versions 12.1 and 12.10 would be equal.
        return tomllib.loads(f"{text}\n", parse_float=str)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"not valid TOML: {error}{_context(text, str(error))}") from None


def _decoded(data: bytes) -> str:
    try:
        # TOML starts with ASCII, as JSON does, so the same rule detects UTF-16 without a BOM.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is neither UTF-8 nor UTF-16. Save the file as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _check_nesting(bare: str) -> None:
    """Refuse deep nesting and very long words, in a text without its strings and comments.

    This comes before tomllib, which recurses into brackets and takes quadratic time on a dotted
    key.
    """
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", bare))
    if any(depth > DEEPEST for depth in depths) or _LONG_KEY.search(bare):
        raise ValueError(f"keys or brackets nest over the limit of {DEEPEST} levels. Flatten them.")
    if word := _LONG_WORD.search(bare):
        raise ValueError(f"{word[0][:20]}... is too long for a key or a number. Shorten it.")


def _context(text: str, message: str) -> str:
    """Return the faulty line and the likely cause, since tomllib gives only a position."""
    place = re.search(r"at line (\d+), column (\d+)", message)
    if not place:
        return ". Look for a bracket or a quote that is not closed."
    line = text.split("\n")[int(place[1]) - 1]
    character, shown = line[int(place[2]) - 1 :][:1], line.strip()[:100]
    hint = next((hint for sign, hint in _HINTS.items() if re.search(sign, shown)), "")
    if _TWICE.match(message):
        hint = "That key or table is there already. Write it once, with all of its values."
    elif character != "\t" and not character.isprintable():
        name = unicodedata.name(character, "control character").lower()
        hint = f"Remove the {name} (U+{ord(character):04X}) there, which is invisible."
    return f": {shown!r}. {hint}".rstrip()
