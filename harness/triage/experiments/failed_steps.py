"""Reads the failed steps from a build's log, the only sure record of each step's source."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from msgspec import Struct

from harness.cmake import NINJA_FAILED_LINE, NINJA_STATUS_LINE, OBJECT_SUFFIXES, DiagnosticParser
from harness.model.results import CompilerDiagnostic
from harness.report import without_varying_parts
from harness.triage.experiments.compile_command import split
from harness.triage.signatures import normalise

NO_COMMANDS = 'MSBuild shows no single compile, so set generator = "Ninja" to triage further.'
_MOST_LINES = 400
_LONGEST_LINE = 2000
_CRASH = re.compile(
    r"^(?!\s*\d*\s+\|).*?"
    r"(?P<words>(?i:internal compiler error|(?<!\w)internal error\b(?=[: ]))(?!: Killed).*"
    r"|(?:fatal )?error: error in backend: .*|LLVM ERROR: .*|: Assertion [`'].*' failed.*"
    r"|UNREACHABLE executed.*|(?:died due to|terminated with|received) signal (?!9\b).*"
    r"|unable to execute command: (?!Killed).*|frontend command failed .*"
    r"|confused by earlier errors.*|PLEASE submit a bug report.*)"
    r"|^(?:\S+: )?(?P<signal>Segmentation fault|Aborted|Illegal instruction|Bus error)"
    r"(?: \(core dumped\))?$",
    re.MULTILINE,
)
# These are the exit codes of a crash as the shell and the system report it, and as ccache does.
_SIGNALLED = {*(128 + n for n in (4, 6, 7, 8, 11)), *(-n for n in (4, 6, 7, 8, 11)), 255}


class BuildStepResult(Struct, frozen=True, kw_only=True):
    """One step of a build, such as a compile or a link, with its exit code and output."""

    output: str
    """This is ninja's name for the file that the step was to make."""
    source: str | None = None
    """This is the file that the step compiles, if it is a compile."""
    code: int | None = None
    text: str = ""

    def diagnostics(self, severity: str = "error") -> list[CompilerDiagnostic]:
        """Parse the step's output, and return its diagnostics of one severity."""
        found: list[CompilerDiagnostic] = []
        messages = DiagnosticParser(found.append)
        for line in self.text.splitlines():
            messages.feed(line)
        messages.close()
        return [each for each in found if each.severity == severity]

    def wordings(self) -> list[tuple[str, str]]:
        """Return the wording of each of the step's errors, or else the last line of its output."""
        messages = [*map(wording_of, self.diagnostics())]
        return messages or [("", normalise(self.text.rpartition("\n")[2] or self.output))]

    @property
    def lists_every_symbol(self) -> bool:
        """Return whether this is a link that misses symbols, and its output names them all."""
        is_cut = "too many errors" in self.text or self.text.count("\n") + 2 >= _MOST_LINES
        return not self.source and "undefined" in self.text and not is_cut

    @property
    def crash(self) -> str | None:
        """Return the message with which the compiler or linker crashed, or None if it did not."""
        if not self.source and not re.search(r"\b(ld|lld|lto1|collect2|nvlink)\b", self.text):
            return None
        found = [(m["words"] or m["signal"]).strip(": ") for m in _CRASH.finditer(self.text)]
        if specific := [words for words in found if not words.startswith("PLEASE")] or found:
            # If the compiler gave up after an error in the source, that error is the real failure.
            return None if specific[0].startswith("confused") else specific[0]
        silent = self.source and self.code in _SIGNALLED and not self.diagnostics()
        return "the compiler was ended by a signal" if silent else None


def failed_build_steps(lines: Iterable[str]) -> Iterator[BuildStepResult]:
    """Yield the failed steps in a build log. For a step that ran twice, the last run counts."""
    steps: dict[str, tuple[str | None, list[str]]] = {}
    kept: list[str] | None = None
    for line in lines:
        if failed := NINJA_FAILED_LINE.match(line):
            steps[failed[2].strip()] = failed[1], (kept := [])
        elif NINJA_STATUS_LINE.match(line) or line.startswith(("ninja: ", "$ ")):
            kept = None
            steps = {} if line.startswith("$ ") else steps
        elif kept is not None:
            _keep(line, kept)
    for output, (code, (command, *text)) in ((o, step) for o, step in steps.items() if step[1]):
        words = split(command) if output.endswith((*OBJECT_SUFFIXES, ".gch", ".pch")) else []
        after = [words[n + 1] for n, word in enumerate(words[:-1]) if word in ("-c", "-dc")]
        source = next((word for word in after if not word.startswith("-")), None)
        status = int(code) if code else None
        yield BuildStepResult(output=output, source=source, code=status, text="\n".join(text))


def _keep(line: str, kept: list[str]) -> None:
    """Add a line to a step's bounded output, leaving room for an error after many warnings."""
    if not kept:
        kept.append(line)
    elif len(kept) < _MOST_LINES or (len(kept) < 2 * _MOST_LINES and "error" in line.lower()):
        kept.append(line[:_LONGEST_LINE])


def name_of(file: str | None) -> str:
    """Return the last part of a POSIX or Windows path."""
    return PurePath((file or "").replace("\\", "/")).name


def wording_of(error: CompilerDiagnostic) -> tuple[str, str]:
    """Return an error's file name, and its message without what varies between runs."""
    return name_of(error.file), without_varying_parts(error.message)
