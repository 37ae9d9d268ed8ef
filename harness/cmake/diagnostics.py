"""Picks the first real error out of a configure or build log, a line at a time."""

import re

_LONGEST = 600
_ERROR = re.compile(
    r"\b(error|fatal)\s*(#[\w-]+)?\s*:|undefined reference to|multiple definition of"
    r"|ld[.\w]*: cannot (find|open)|ld: final link failed"
)
# Quoted source, warnings and notes may all contain the word `error:`.
_NOT_THE_ERROR = re.compile(r"^\s*\d*\s+\||^\s|^[^ ]*(:\d+|\(\d+\)): (warning|note|remark)\b")
# The driver's last word on an error that another program has already described.
_ECHO = re.compile(r"ld returned \d+ exit status|linker command failed")
STATUS = re.compile(r"\[(\d+)/(\d+)\] ")


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}..."


def unused_defines(output: str) -> list[str]:
    """Those that CMake's last warning names. It warns only when a define is new to the tree."""
    found = re.search(r"variables were not used by the project:\n\n((?: +\S+\n)+)", output)
    return found[1].split() if found else []


class ConfigureErrors:
    """CMake's first error, with the indented paragraphs that belong to it."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._complete = False

    def feed(self, line: str) -> None:
        if not self._lines:
            self._lines += [line] if line.startswith("CMake Error") else []
        elif line[:1].strip():
            self._complete = True
        elif not self._complete:
            self._lines.append(line)

    @property
    def first(self) -> str | None:
        # When a compiler fails CMake's own test, the cause is at the end of a long quotation.
        causes = [line for line in self._lines[1:] if _ERROR.search(line)]
        return _one_line(" ".join(self._lines[:4] + causes[:1] if causes else self._lines)) or None


class BuildErrors:
    """Reads ninja's output, in which a failed job is `FAILED:`, its command, then its output."""

    def __init__(self) -> None:
        self.failed: list[str] = []
        """The outputs of each failed job, as ninja prints them: joined by spaces."""
        self.kept_going = False
        """Whether ninja built everything that it still could."""
        self._error: str | None = None
        self._script = ConfigureErrors()  # A job may be a CMake script, as test discovery is.
        self._last_words = ""
        self._position: int | None = None

    def feed(self, line: str) -> None:
        if failed := re.match(r"FAILED: (?:\[code=-?\d+\] )?(.*)", line):
            self.failed.append(failed[1].strip())
            self._position = 0 if len(self.failed) == 1 else None
        elif STATUS.match(line) or line.startswith("ninja: "):
            self._position = None
            self.kept_going = bool(re.match("ninja: build stopped: (cannot make|subcommand)", line))
            if line.startswith(("ninja: error", "ninja: fatal")):
                self._error = self._error or line
        elif self._position is not None:
            self._position += 1
            if self._position > 1 and line.strip():
                self._last_words = line
                self._script.feed(line)
                if _ERROR.search(line) and not (_NOT_THE_ERROR.search(line) or _ECHO.search(line)):
                    self._error = self._error or line

    @property
    def first(self) -> str | None:
        if error := self._error or self._script.first:
            return _one_line(error)
        if self.failed:
            return _one_line(f"{self.failed[0]}: {self._last_words or 'failed with no message'}")
        return None
