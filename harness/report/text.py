"""Keeps text from tests and compilers from acting on whatever shows it."""

import errno
import os
import re
import sys
from collections.abc import Iterable
from typing import IO, TextIO, cast

from rich.console import Console
from rich.text import Text

from harness.model.changes import Change
from harness.model.results import RED, CaseResult, CellResult, Status

_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")
# Control characters drive terminals, and XML 1.0 can hold neither them nor the others here.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# GitHub, Azure and TeamCity obey these anywhere in a line. No variable need tell that they are
# listening, as in a container. GitLab's sections need control characters.
_CI_COMMAND = re.compile(r"##(?=(?:vso|teamcity)?\[)", re.IGNORECASE)
_GONE = (errno.EPIPE, errno.EINVAL if sys.platform == "win32" else errno.EIO)
_STYLES = {
    **dict.fromkeys(RED, "bold red"),
    Status.PASSED: "green",
    Status.READY: "green",
    Status.EXCLUDED: "dim",
}


def printable(text: str) -> str:
    plain = _COLOUR_CODE.sub("", text).replace("\r\n", "\n")
    return _disarmed(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], plain))


def _disarmed(text: str) -> str:
    return _CI_COMMAND.sub("## ", text) if "##" in text else text


def one_line(text: str) -> str:
    return _disarmed(text) if text.isprintable() else printable(text).replace("\n", " ")


def both_ends(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most} characters left out]\n{text[-most // 2 :]}"


def case_name(named: CaseResult | Change) -> str:
    return f"{named.binary or ''} {named.case or ''}".strip()


def quoted(line: str, indent: str = "") -> Text:
    """The bar keeps a line such as `::error::` from being a command to a CI service."""
    return Text.assemble(("  | ", "dim"), indent, line)


def error_line(error: str) -> Text:
    return Text.assemble(("error: ", "bold red"), one_line(error))


def status_text(status: Status) -> Text:
    return Text(status, _STYLES.get(status, "yellow"))


def standards_across(cells: Iterable[CellResult]) -> tuple[list[str], dict[str, dict[str, Status]]]:
    """A grid's columns, and its rows, which have every other axis."""
    rows: dict[str, dict[str, Status]] = {}
    for cell in cells:
        std = f"cxx{cell.axes['std']}" if "std" in cell.axes else ""
        label = cell.id.replace(f"-{std}-", " ", 1) if std else cell.id
        rows.setdefault(one_line(label), {})[std] = cell.status
    return sorted({std for row in rows.values() for std in row}), rows


class _Screen:
    """A standard stream, which may go away or lack a character without harm to the run."""

    def __init__(self, *, aside: bool) -> None:
        self._aside = aside

    @property
    def _stream(self) -> TextIO:
        return sys.stderr if self._aside else sys.stdout

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        shown = _disarmed(text).encode(encoding, "backslashreplace").decode(encoding)
        try:
            self._stream.write(shown)
            self._stream.flush()
        except OSError as error:
            if error.errno not in _GONE:
                raise
            # What is still buffered would fail again as Python exits, and change the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


def terminal(*, aside: bool = False) -> Console:
    """A console that reads no markup, and breaks no line: commands must survive copying.

    With `aside`, it is on standard error.
    """
    screen = cast(IO[str], _Screen(aside=aside))
    console = Console(file=screen, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 1000
    return console
