"""Runs a compile's preprocessor, in each of its passes, and reads what that shows."""

import os
import re
import shlex
from collections.abc import Iterator

from harness.launcher import child
from harness.launcher.command import CompilerInvocation
from harness.launcher.settings import MICROSOFT, NVCC

_DIRECTIVE = re.compile(
    rb'\n[ \t]*#(?:(?:line)? \d+ "((?:[^"\\\n]|\\.)*)"(?: ([12]))?'
    rb'|(?:include|include_next|import) (<[^>\n]*>|"[^"\n]*"))'
)
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")
_SEARCHED = re.compile(r"search starts here:\n((?: .*\n)*)")
_IGNORED = re.compile(r'^ignoring \w+ directory "(.*)"$', re.MULTILINE)
_FORCED = ("-include", "-imacros", "--include")
FRAMEWORKS = " (framework directory)"
"""clang adds this to a directory that it searches for Apple's frameworks."""


class PreprocessorPass:
    """The result of one run of the preprocessor."""

    def __init__(self, words: list[str], text: bytes, messages: bytes) -> None:
        self.text = text
        self.messages = messages
        """The compiler printed this with `-v`, and it has the whole command line."""
        self.is_clang = b"clang version" in messages or b"clang -cc1 version" in messages
        log = os.fsdecode(messages).replace("\r\n", "\n")
        listed = (line[1:] for block in _SEARCHED.findall(log) for line in block.splitlines())
        self.directories = [*listed, *_IGNORED.findall(log)]
        """The pass looks for headers in these directories, some of which may not exist."""
        self.files: dict[str, None] = {}
        """The pass read these files, in this order."""
        forced = (name for flag, name in zip(words, words[1:], strict=False) if flag in _FORCED)  # noqa: RUF007
        self.lookups: set[tuple[str | None, str]] = {("", n) for n in (*forced, "stdc-predef.h")}
        """Each pair has the directory searched first, for a quoted name, and the header's name."""
        self._add_precompiled(self.lookups)
        self._follow_includes()

    def _add_precompiled(self, lookups: set[tuple[str | None, str]]) -> None:
        """Add the precompiled headers that a compile, but not -E, may use for its first header."""
        self.lookups |= {(at, name + end) for at, name in lookups for end in (".gch", ".pch")}

    def _follow_includes(self) -> None:
        # A marker with the flag 1 enters a file, and one with 2 leaves it. Any other marker may
        # come from a #line, which does not change where the compiler looks.
        stack: list[str] = []
        seen: dict[bytes, str] = {}
        is_first = True
        for marked, flag, header in _DIRECTIVE.findall(b"\n" + self.text):
            if header:
                beside = os.path.dirname(stack[-1]) if stack and header[:1] == b'"' else None
                self.lookups.add(lookup := (beside, os.fsdecode(header[1:-1])))
                if len(stack) == 1 and is_first:
                    self._add_precompiled({lookup})
                    is_first = False
                continue
            if marked not in seen:
                seen[marked] = os.fsdecode(_ESCAPE.sub(_unescaped, marked))
                if not marked.startswith(b"<"):
                    self.files[seen[marked]] = None
            if flag == b"2":
                del stack[-1:]
            elif flag or not stack:
                stack.append(seen[marked])


def passes(command: CompilerInvocation) -> list[PreprocessorPass]:
    """Return every pass of the compile, or none if one of them fails."""
    results = []
    for words in _commands(command):
        # The list of directories is found by its English heading.
        code, text, messages = child.capture(words, {**os.environ, "LANGUAGE": "C"})
        if code or not (result := PreprocessorPass(words, text, messages)).files:
            return []
        results.append(result)
    return results


def _commands(command: CompilerInvocation) -> Iterator[list[str]]:
    """Yield the command of each preprocessor pass."""
    compiler = command.words[0]
    if command.dialect == MICROSOFT:
        # Its line markers name the headers, and unlike /showIncludes they are never translated.
        yield [compiler, "/E", *command.flags]
    elif command.dialect == NVCC:
        # `nvcc -E` shows the device's pass alone, so each pass is taken from its list of steps.
        for words in nvcc_steps(child.capture([compiler, "--dryrun", *command.words[1:]])[2]):
            if "-E" in words and words[-2] == "-o":
                yield [*words[:-2], "-dI", "-v"]
    else:
        yield [compiler, "-E", "-dI", "-v", *command.flags]


def nvcc_steps(listing: bytes) -> Iterator[list[str]]:
    """Yield the words of each command and assignment that `nvcc --dryrun` printed."""
    for line in os.fsdecode(listing).splitlines():
        if line.startswith("#$ "):
            try:
                yield shlex.split(line[3:])
            except ValueError:
                yield line[3:].split()


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 8) % 256]) if escape[1][1:] else escape[1]
