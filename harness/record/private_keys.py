"""Finds the lines of private keys, in a whole text or in one line after another."""

import re
from collections.abc import Iterator

_BEGINS = re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_BASE64 = "[A-Za-z0-9+/=]"
# What a diff, a comment, pytest or `ctest -V` puts before a line.
_MARGIN = r"""[\s"',>|#+-]|(?<![^\n])(?:E |\d{1,9}: )"""
# Lines may also be joined by spaces, or by the two characters \n.
_GAP = rf"(?:\\+[nr]|{_MARGIN})*+"
# Only the last line is short. A diff of two keys has two of those.
_BODY = re.compile(
    rf"(?:{_GAP}(?:{_BASE64}{{16,}}+|(?:Proc-Type|DEK-Info): [\w,-]++"
    rf"|{_BASE64}++(?=(?:{_GAP}{_BASE64}++)?{_GAP}(?<=-----)END)))++"
)
_LINE = re.compile(rf"(?:{_MARGIN})*+(?:{_BASE64}*+{_GAP}|(?:Proc-Type|DEK-Info): .*)")
_LONG_RUN = re.compile(rf"\\++[nr]?|\++|({_BASE64}{{16,}})")


class KeyFinder:
    """It remembers the lines of keys, since a diff shows some again without their heading."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._is_in_key = False

    def spans_in(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield where each key's body starts and ends, and each line that was seen in one."""
        for start in _BEGINS.finditer(text):
            if body := _BODY.match(text, start.end()):
                self._remember(body[0])
                yield body.span()
        if self._seen:
            yield from (run.span(1) for run in _LONG_RUN.finditer(text) if run[1] in self._seen)

    def continues_key(self, line: str) -> bool:
        """Take the next line, and say whether it is a part of a key that an earlier one began."""
        if self._is_in_key and _LINE.fullmatch(line):
            self._remember(line)
            return True
        self._is_in_key = bool(_BEGINS.search(line)) and "-----END" not in line
        return False

    def _remember(self, text: str) -> None:
        self._seen.update(filter(None, _LONG_RUN.findall(text)))
