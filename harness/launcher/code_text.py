"""Reads preprocessed code as text: its files, its string literals, and what surrounds a token."""

import re
from collections.abc import Iterable, Iterator

_STRING = rb'"(?:[^"\\\n]|\\.)*"'
_RAW_STRING = rb'R"(?P<fence>[^\s(]{0,16})\((?s:.*?)\)(?P=fence)"'
_CHARACTER = rb"(?<![\da-fA-F])'(?:[^'\\\n]|\\.)+'"
_LITERAL = rb"%s|%s(?:\s*%s)*" % (_RAW_STRING, _STRING, _STRING)
_MARKER = re.compile(rb"\n[ \t]*#(?:line)? \d+ (%s)[^\n]*" % _STRING)
_DIRECTIVE = re.compile(rb"\n[ \t]*#[^\n]*")
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[\da-fA-F]{1,2}|.)")
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_CALLEE = re.compile(rb"\b(\w+)\s*(?:<[^;(){}]*>\s*)?\Z")
_KEYWORDS = (b"for", b"if", b"while", b"switch", b"return", b"constexpr", b"else", b"throw")
_STARTS_BLOCK = re.compile(
    rb"(?:^|[):]|\b(?:else|do|try|const|noexcept|override|mutable))\s*\Z"
    rb"|\b(?:namespace|struct|class|union|extern)\b[^(=]*\Z|\)[^(]*->"
)
_NEARBY = 200


class TokenContext:
    """One token of the code, with the statement and the blocks that it is in."""

    def __init__(
        self, code: bytes, token: re.Match[bytes], start: int, opened: list[tuple[int, int, bool]]
    ) -> None:
        self.text = token[0]
        self.statement = code[start : token.start()]
        """This is the statement as far as the token."""
        self.before = self.statement[-_NEARBY:]
        self.after = code[token.end() : token.end() + _NEARBY]
        self.blocks = {end: code[since:end] for since, end, is_block in opened if is_block}
        """This has the head of each block around the token, by its place, the outermost first."""
        brackets = (end for _, end, is_block in opened if not is_block and end >= start)
        callees = (_CALLEE.search(code[max(start, end - _NEARBY) : end]) for end in brackets)
        self.calls = [found[1] for found in callees if found and found[1] not in _KEYWORDS]
        """The token is passed to these functions, types or new variables, the outermost first."""


def contexts_of(code: bytes, path: bytes, words: Iterable[bytes]) -> Iterator[TokenContext]:
    """Yield each string literal that holds the path, and each match of one of the patterns."""
    start = 0
    opened: list[tuple[int, int, bool]] = []  # The statement's start, the bracket, if a block.
    tokens = rb"%s|%s|[(){};]|\b(?:%s)\b" % (_LITERAL, _CHARACTER, b"|".join(words))
    for token in re.finditer(tokens, code):
        at, first = token.start(), token[0][:1]
        if first in b"({":
            head = code[max(start, at - _NEARBY) : at]
            is_block = first == b"{" and bool(_STARTS_BLOCK.search(head))
            opened.append((start, at, is_block))
            start = at + 1 if is_block else start
        elif first in b")}":
            earlier, _, is_block = opened.pop() if opened else (0, 0, True)
            is_in_call = opened and not opened[-1][2]
            start = at + 1 if is_block and not is_in_call else earlier
        elif first == b";":
            start = at + 1
        elif path in token[0] or token[0][-1:] not in b"\"'":
            yield TokenContext(code, token, start, opened)


def code_by_file(preprocessed: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each stretch of code, without directives, after the name of the file it is from."""
    parts = _MARKER.split(b"\n" + preprocessed)
    for name, code in zip(parts[1::2], parts[2::2], strict=True):
        yield name, _DIRECTIVE.sub(b"", code) if b"#" in code else code


def split_literals(code: bytes, home: bytes) -> tuple[set[bytes], bytes]:
    """Return the values of the string literals that hold the path, and the code without them."""
    values = set()

    def take(found: re.Match[bytes]) -> bytes:
        if home not in (literal := found[0]):
            return literal
        if literal.startswith(b"R"):
            values.add(literal.partition(b"(")[2].rpartition(b")")[0])
        else:
            parts = (part[1:-1] for part in re.findall(_STRING, literal))
            values.add(b"".join(_ESCAPE.sub(_unescaped, part) for part in parts))
        return b""

    rest = re.sub(_LITERAL + b"|" + _CHARACTER, take, code)
    return values, rest


def _unescaped(escape: re.Match[bytes]) -> bytes:
    text = escape[1]
    if text[:1].isdigit() or text[1:]:
        return bytes([(int(text[1:], 16) if text[:1] == b"x" else int(text, 8)) % 256])
    return bytes([_CONTROLS.get(text[0], text[0])])
