"""Reads the failed jobs out of a build's log. Only there is a source named for certain."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from harness.cmake.diagnostics import FAILED, STATUS
from harness.cmake.graph import OBJECTS
from harness.cmake.messages import Messages
from harness.model.results import Diagnostic
from harness.triage.lab.command import split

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
# By the shell's count and by the system's; and ccache's word for any of them.
_SIGNALLED = {*(128 + n for n in (4, 6, 7, 8, 11)), *(-n for n in (4, 6, 7, 8, 11)), 255}


class Job(Struct, frozen=True, kw_only=True):
    output: str
    """The file that it was to make, by ninja's name."""
    source: str | None = None
    """If it compiles one."""
    code: int | None = None
    text: str = ""

    def diagnostics(self, severity: str = "error") -> list[Diagnostic]:
        found: list[Diagnostic] = []
        messages = Messages(found.append)
        for line in self.text.splitlines():
            messages.feed(line)
        messages.close()
        return [each for each in found if each.severity == severity]

    @property
    def crash(self) -> str | None:
        """The words in which its compiler or linker died, if one did."""
        if not self.source and not re.search(r"\b(ld|lld|lto1|collect2|nvlink)\b", self.text):
            return None
        said = [
            (each["words"] or each["signal"]).strip(": ") for each in _CRASH.finditer(self.text)
        ]
        if telling := [words for words in said if not words.startswith("PLEASE")] or said:
            # After an error of the source's own, a compiler that gives up is not the news.
            return None if telling[0].startswith("confused") else telling[0]
        silent = self.source and self.code in _SIGNALLED and not self.diagnostics()
        return "the compiler was ended by a signal" if silent else None


def failed_jobs(lines: Iterable[str]) -> Iterator[Job]:
    """Of a job that was run again, the last word counts."""
    jobs: dict[str, tuple[str | None, list[str]]] = {}
    said: list[str] | None = None
    for line in lines:
        if failed := FAILED.match(line):
            jobs[failed[2].strip()] = failed[1], (said := [])
        elif STATUS.match(line) or line.startswith(("ninja: ", "$ ")):
            said = None
            jobs = {} if line.startswith("$ ") else jobs
        elif said is not None:
            _keep(line, said)
    for output, (code, (command, *text)) in ((o, job) for o, job in jobs.items() if job[1]):
        words = split(command) if output.endswith((*OBJECTS, ".gch", ".pch")) else []
        after = [words[n + 1] for n, word in enumerate(words[:-1]) if word in ("-c", "-dc")]
        source = next((word for word in after if not word.startswith("-")), None)
        yield Job(
            output=output, source=source, code=int(code) if code else None, text="\n".join(text)
        )


def _keep(line: str, said: list[str]) -> None:
    """An error may follow any number of warnings."""
    if not said:
        said.append(line)
    elif len(said) < _MOST_LINES or (len(said) < 2 * _MOST_LINES and "error" in line.lower()):
        said.append(line[:_LONGEST_LINE])
