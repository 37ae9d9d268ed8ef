"""Finds the errors and warnings in what one step of a build printed, a line at a time."""

import re
from collections import deque
from collections.abc import Callable

from msgspec import structs

from harness.cmake.diagnostics import first_error
from harness.cmake.diagnostics.first_error import SEARCHED_CHARACTERS, shorten_message
from harness.model.results import CompilerDiagnostic, truncate_text

_LINES_BEFORE = 6
_LINES_AFTER = 20
_LONGEST_LINE = 300
_LONGEST_TEXT = 3000

_FILE = r"(?P<file>(?:[A-Za-z]:)?[^:\s][^:]*?)"
_LINE, _COLUMN = r"(?P<line>\d{1,9})", r"(?P<column>\d{1,9})"
_KIND = (
    r"(?P<kind>(?i:(?:fatal |catastrophic |internal compiler |command line )?(?:error|warning))"
    r"|sorry, unimplemented|fatal)"
)
_NUMBER = r"(?: (?P<flag>#\d+(?:-D)?|[A-Z]+\d+))?"
_LINKER = r"(?:[A-Za-z]:)?[^:]*\bld(?:\.\w+)*: "
_HEADLINE_PATTERNS = (
    # gcc and clang
    rf"(?:{_LINKER})?{_FILE}:{_LINE}:(?:{_COLUMN}:)? {_KIND}: ",
    # MSVC, clang-cl and nvcc
    rf"{_FILE}\({_LINE}(?:,{_COLUMN})?\) ?: {_KIND}{_NUMBER} ?: ",
    # GNU's linkers, which know the line only from debug information
    rf"(?:{_LINKER})?(?:[^:]*\.o\)?:)?{_FILE}:(?:{_LINE}:?)?(?:\([^)]*\):|function .*?:)?"
    rf" (?:{_KIND}: )?(?=undefined reference to|multiple definition of)",
    rf"(?:{_LINKER})?{_FILE}:(?:{_LINE}:)?\([^)]*\): {_KIND}: ",
    rf"{_LINKER}(?=cannot (?:find|open)|final link failed)",
    r"(?=Undefined symbols for architecture|duplicate symbol )",
    # The programs behind nvcc
    rf"(?:nvcc|ptxas|nvlink|fatbinary) (?:.*; )?{_KIND} *: ",
    # Any other program, with no source location
    rf"(?!(?:g?make|ninja)\b)(?:(?:[A-Za-z]:)?[^:\s]+ ?: )?{_KIND}{_NUMBER} ?: ",
)
_HEADLINES = [re.compile(pattern) for pattern in _HEADLINE_PATTERNS]
_MAY_BE_HEADLINE = re.compile(r"rror|arning|fatal|sorry|ndefined|multiple|duplicate|cannot|failed")
_FLAG = re.compile(r" \[(-W[^\]\s]{1,200}|-f[\w-]{1,200})\]$")
_CONTEXT_LINE = re.compile(
    r"In (file included from|.*function|constructor|destructor) |\S.*?(: [Ii]n |: At \w+ \w+:$"
    r"|:\d+:   (recursively )?(required|in) )"
)
_NOTE = re.compile(r"(\S.*?: )?(note|remark): |>>> ")
_SUMMARY = re.compile(r"\d+ (warning|error)|\S+: \w+ warnings being treated|compilation terminated")
_REFERENCED = re.compile(r">>> (?:referenced by|defined at) (?:.* \()?(.+?):(\d{1,9})\)?$")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


class DiagnosticParser:
    """A parser that turns the output of one build step into diagnostics.

    It calls `found` with each diagnostic once its quoted source and its notes are complete.
    """

    def __init__(self, found: Callable[[CompilerDiagnostic], None]) -> None:
        self._found = found
        self._current: CompilerDiagnostic | None = None
        self._lines: list[str] = []
        self._lines_left = 0
        self._before: deque[str] = deque(maxlen=_LINES_BEFORE)
        self._expects_quote = False

    def feed(self, line: str) -> None:
        line = _COLOUR.sub("", line).rstrip()
        start = line[:SEARCHED_CHARACTERS]
        expects_quote, self._expects_quote = self._expects_quote, False
        if not line[:1].strip():
            (self._before.append if self._before else self._add)(line)
        elif first_error.REPEATED_ERROR.search(start) or _SUMMARY.match(start):
            self.close()
        elif headline := _headline(line):
            self._begin(headline, line)
        elif _NOTE.match(start):
            self._note(line)
        elif _CONTEXT_LINE.match(start):
            self._before.append(line)
        elif expects_quote:
            self._add(line)  # Before version 17, clang quotes the source with no margin.
        elif line.strip("^~ "):
            self.close()
        else:
            self._add(line)

    def close(self) -> None:
        """Finish the diagnostic that is being read, if there is one."""
        if self._current:
            text = "\n".join(self._lines).rstrip()
            cut = self._lines_left < 0 or len(text) > _LONGEST_TEXT
            self._found(structs.replace(self._current, text=text[:_LONGEST_TEXT] + "\n[cut]" * cut))
        self._current = None
        self._before.clear()

    def _begin(self, headline: CompilerDiagnostic, line: str) -> None:
        before = list(self._before)
        self.close()
        self._current, self._lines_left, self._lines = headline, _LINES_AFTER + len(before), []
        for each in [*before, line]:
            self._add(each)
        self._expects_quote = headline.column is not None

    def _note(self, line: str) -> None:
        for each in [*self._before, line]:
            self._add(each)
        self._before.clear()
        self._expects_quote = not line.startswith(">")
        place = _REFERENCED.match(line[:SEARCHED_CHARACTERS])
        if place and self._current and not self._current.file:
            self._current = structs.replace(self._current, file=place[1], line=int(place[2]))

    def _add(self, line: str) -> None:
        self._lines_left -= 1
        if self._current and self._lines_left >= 0:
            self._lines.append(truncate_text(line, _LONGEST_LINE))


def _headline(line: str) -> CompilerDiagnostic | None:
    """Return the diagnostic that this line begins, if it begins one."""
    start = line[:SEARCHED_CHARACTERS]
    if not _MAY_BE_HEADLINE.search(start):
        return None
    if not (found := next(filter(None, (each.match(start) for each in _HEADLINES)), None)):
        return None
    parts, message = found.groupdict(), line[found.end() :]
    flag, file = parts.get("flag"), parts.get("file")
    if named := _FLAG.search(message):
        message = message[: named.start()]
        flag = re.sub(r"^-Werror(=|,-W)", "-W", named[1])
    return CompilerDiagnostic(
        severity="warning" if "warning" in (parts.get("kind") or "").lower() else "error",
        file=None if file and re.fullmatch(_LINKER, f"{file}: ") else file,
        line=int(parts["line"]) if parts.get("line") else None,
        column=int(parts["column"]) if parts.get("column") else None,
        message=shorten_message(message),
        flag=flag,
    )
