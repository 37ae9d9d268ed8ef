"""Escapes and shortens the text of tests and compilers, and makes the console that shows it.

Such text must not be able to control a terminal or a CI service.
"""

import errno
import os
import re
import sys
from typing import IO, TextIO, cast

from rich.console import Console
from rich.text import Text

from harness.model.changes import RunChange
from harness.model.results import RED, CaseResult, CellStatus

_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")
# Control characters drive terminals, and XML 1.0 can hold neither them nor the others here.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# GitHub, Azure and TeamCity obey these anywhere in a line. They are always escaped, because in a
# container no variable shows that a service is reading. GitLab's need control characters.
_CI_COMMAND = re.compile(r"##(?=(?:vso|teamcity)?\[)", re.IGNORECASE)
_READER_GONE = (errno.EPIPE, errno.EINVAL if sys.platform == "win32" else errno.EIO)
_STYLES = {CellStatus.PASSED: "green", CellStatus.READY: "green", CellStatus.EXCLUDED: "dim"}


def printable(text: str) -> str:
    """Remove colour codes from a text, and escape its control characters and CI commands."""
    plain = _COLOUR_CODE.sub("", text).replace("\r\n", "\n")
    return _escape_ci_commands(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], plain))


def _escape_ci_commands(text: str) -> str:
    return _CI_COMMAND.sub("## ", text) if "##" in text else text


def one_line(text: str) -> str:
    """Return a text as one printable line."""
    return _escape_ci_commands(text) if text.isprintable() else printable(text).replace("\n", " ")


def truncate_middle(text: str, limit: int) -> str:
    """Shorten a long text by leaving out its middle."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-limit // 2 :]}"


def case_name(named: CaseResult | RunChange) -> str:
    """Return the name that reports give a case: its binary, a space and its own name."""
    return f"{named.binary or ''} {named.case or ''}".strip()


def quoted_line(line: str, indent: str = "") -> Text:
    """Quote a line behind a bar, which keeps one like `::error::` from being a CI command."""
    return Text.assemble(("  | ", "dim"), indent, line)


def error_line(error: str) -> Text:
    """Format an error for the terminal."""
    return Text.assemble(("error: ", "bold red"), one_line(error))


def status_text(status: CellStatus) -> Text:
    """Return a cell's status in its colour."""
    return Text(status, "bold red" if status in RED else _STYLES.get(status, "yellow"))


class _ErrorIgnoringStream:
    """A standard stream that does not fail if its reader goes or a character cannot be encoded."""

    def __init__(self, *, aside: bool) -> None:
        self._is_stderr = aside

    @property
    def _stream(self) -> TextIO:
        return sys.stderr if self._is_stderr else sys.stdout

    def write(self, text: str) -> int:
        """Write a text with CI commands escaped. Discard all output once the reader has gone."""
        encoding = self._stream.encoding or "utf-8"
        shown = _escape_ci_commands(text).encode(encoding, "backslashreplace").decode(encoding)
        try:
            self._stream.write(shown)
            self._stream.flush()
        except OSError as error:
            if error.errno not in _READER_GONE:
                raise
            # The buffered output would fail again when Python exits, and change the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


def make_console(*, aside: bool = False) -> Console:
    """Return a console that reads no markup and wraps no line, so that commands can be copied.

    With `aside`, it writes to standard error.
    """
    stream = cast(IO[str], _ErrorIgnoringStream(aside=aside))
    console = Console(file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 1000
    return console
