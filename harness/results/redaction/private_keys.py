"""Finds the lines of private keys, in a whole text or in successive lines."""

import re
from collections.abc import Iterator

_KEY_HEADER = re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_BASE64 = "[A-Za-z0-9+/=]"
# A diff, a comment, pytest or `ctest -V` may put these before a line.
_MARGIN = r"""[\s"',>|#+-]|(?<![^\n])(?:E |\d{1,9}: )"""
# Lines may also be joined by spaces, or by the two characters \n.
_GAP = rf"(?:\\+[nr]|{_MARGIN})*+"
# Only the last line of a key is short, and a diff of two keys has two such lines.
_BODY = re.compile(
    rf"(?:{_GAP}(?:{_BASE64}{{16,}}+|(?:Proc-Type|DEK-Info): [\w,-]++"
    rf"|{_BASE64}++(?=(?:{_GAP}{_BASE64}++)?{_GAP}(?<=-----)END)))++"
)
_LINE = re.compile(rf"(?:{_MARGIN})*+(?:{_BASE64}*+{_GAP}|(?:Proc-Type|DEK-Info): .*)")
_LONG_RUN = re.compile(rf"\\++[nr]?|\++|({_BASE64}{{16,}})")


class PrivateKeyFinder:
    """Finds private keys in text.

    It remembers their lines, because a diff may show some of them again without the heading.
    """

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._is_in_key = False

    def find_keys(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the span of each key's body, and of each line that was seen in a key before."""
        for start in _KEY_HEADER.finditer(text):
            if body := _BODY.match(text, start.end()):
                self._remember(body[0])
                yield body.span()
        if self._seen:
            yield from (run.span(1) for run in _LONG_RUN.finditer(text) if run[1] in self._seen)

    def continues_key(self, line: str) -> bool:
        """Take the next line, and return whether it is part of a key that began earlier."""
        if self._is_in_key and _LINE.fullmatch(line):
            self._remember(line)
            return True
        self._is_in_key = bool(_KEY_HEADER.search(line)) and "-----END" not in line
        return False

    def _remember(self, text: str) -> None:
        self._seen.update(filter(None, _LONG_RUN.findall(text)))
