"""Reads preprocessed code as text: its files and its string literals."""

import re
from collections.abc import Callable, Iterator

_STRING = rb'"(?:[^"\\\n]|\\.)*"'
_RAW_STRING = rb'R"(?P<fence>[^\s(]{0,16})\((?s:.*?)\)(?P=fence)"'
_CHARACTER = rb"(?<![\da-fA-F])'(?:[^'\\\n]|\\.)+'"
_LITERAL = rb"%s|%s(?:\s*%s)*" % (_RAW_STRING, _STRING, _STRING)
_MARKER = re.compile(rb"\n[ \t]*#(?:line)? \d+ (%s)[^\n]*" % _STRING)
_DIRECTIVE = re.compile(rb"\n[ \t]*#[^\n]*")
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[\da-fA-F]{1,2}|.)")
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))


def code_by_file(preprocessed: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each stretch of code, without directives, after the name of the file it is from."""
    parts = _MARKER.split(b"\n" + preprocessed)
    for name, code in zip(parts[1::2], parts[2::2], strict=True):
        yield name, _DIRECTIVE.sub(b"", code) if b"#" in code else code


def split_literals(code: bytes, home: bytes) -> tuple[set[bytes], bytes]:
    """Return the values of the string literals that hold the path, and the code without them."""
    values: set[bytes] = set()

    def take(value: bytes) -> bytes:
        values.add(value)
        return b""

    return values, replace_literals(code, home, take)


def replace_literals(code: bytes, home: bytes, replacement: Callable[[bytes], bytes]) -> bytes:
    """Replace each string literal that holds the path with what is returned for its value."""

    def replace(found: re.Match[bytes]) -> bytes:
        if home not in (literal := found[0]):
            return literal
        if literal.startswith(b"R"):
            return replacement(literal.partition(b"(")[2].rpartition(b")")[0])
        parts = (part[1:-1] for part in re.findall(_STRING, literal))
        return replacement(b"".join(_ESCAPE.sub(_unescaped, part) for part in parts))

    return re.sub(_LITERAL + b"|" + _CHARACTER, replace, code)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    text = escape[1]
    if text[:1].isdigit() or text[1:]:
        return bytes([(int(text[1:], 16) if text[:1] == b"x" else int(text, 8)) % 256])
    return bytes([_CONTROLS.get(text[0], text[0])])
