"""Picks the first real error out of a configure or build log, a line at a time."""

import re

from harness.model.results import beginning

_LONGEST = 600
SEARCHED = 2000
"""Of a line. Templates make lines of megabytes, and all that tells them apart comes early."""
_ERROR = re.compile(
    r"\b(error|fatal)\s*+(#[\w-]+|[A-Z]+\d+)?\s*:|undefined reference to|multiple definition of"
    r"|ld[.\w]{0,20}: cannot (find|open)|ld: final link failed|^Undefined symbols for architecture"
    r"|: sorry, unimplemented: "
)
# Quoted source, warnings and notes may all contain the word `error:`.
_NOT_THE_ERROR = re.compile(r"\s|\d+\s+\||[^ ]*(:\d+|\([\d,]+\)): (warning|note|remark)\b")
# The driver's last word on an error that another program has already described.
ECHO = re.compile(r"ld returned \d+ exit status|linker command failed")
# What gcc, clang, nvcc, the linkers and the shell say of a program that got no more memory.
_STARVED = re.compile(
    r"Killed signal terminated program|unable to execute command: Killed|^(.*: )?Killed$"
    r"|(terminated with|died due to) signal 9\b|internal compiler error: Killed"
    r"|^(\S+: )*(virtual memory exhausted|out of memory allocating|LLVM ERROR: out of memory)"
    r"|ld[.\w]{0,20}: .*([Mm]emory exhausted|Cannot allocate memory)"
    r"|Catastrophic error: out of memory"
)
_KILLED = "137"
_SIGNALLED_BEHIND_CCACHE = "255"
STATUS = re.compile(r"\[(\d{1,9})/(\d{1,9})\] ")
FAILED = re.compile(r"FAILED: (?:\[code=(-?\d+)\] )?(.*)")


def shortened(text: str) -> str:
    return beginning(" ".join(text.split()), _LONGEST)


def precedence(outputs: str, last_words: str) -> tuple[bool, str]:
    """Rank a failed job. Which of several ends first is chance, so their outputs decide.

    One that says nothing comes last, as does the job around a nested ninja.
    """
    return not last_words, outputs


def unused_defines(output: str) -> list[str]:
    """Those that CMake's last warning names. It warns only when a define is new to the tree."""
    found = re.search(r"variables were not used by the project:\n\n((?: +\S+\n)+)", output)
    return found[1].split() if found else []


class ConfigureErrors:
    """CMake's first error, with the indented paragraphs that belong to it."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._cause: str | None = None
        self._complete = False

    def feed(self, line: str) -> None:
        line = line[:SEARCHED]
        if not self._lines:
            self._lines += [line] if line.startswith("CMake Error") else []
        elif line[:1].strip():
            self._complete = True
        elif not self._complete:
            self._lines += [line] if len(self._lines) < _LONGEST else []
            # When a compiler fails CMake's own test, the cause is at the end of a long quotation.
            self._cause = self._cause or (line if _ERROR.search(line) else None)

    @property
    def first(self) -> str | None:
        lines = [*self._lines[:4], self._cause] if self._cause else self._lines
        return shortened(" ".join(lines)) or None


class BuildErrors:
    """Reads ninja's output, in which a failed job is `FAILED:`, its command, then its output."""

    def __init__(self) -> None:
        self.kept_going = False
        """Whether ninja built everything that it still could."""
        self._jobs: list[_Job] = []
        self._current: _Job | None = None
        self._ninjas_error: str | None = None

    def feed(self, line: str) -> None:
        if failed := FAILED.match(line):
            self._current = _Job(failed[2].strip(), failed[1])
            self._jobs.append(self._current)
        elif STATUS.match(line) or line.startswith("ninja: "):
            self._current = None
            self.kept_going = bool(re.match("ninja: build stopped: (cannot make|subcommand)", line))
            if line.startswith(("ninja: error", "ninja: fatal")):
                self._ninjas_error = self._ninjas_error or line
        elif self._current:
            self._current.feed(line)

    @property
    def failed(self) -> list[str]:
        """The outputs of each failed job, as ninja prints them: joined by spaces."""
        return [job.outputs for job in self._jobs]

    @property
    def starved(self) -> list[str]:
        """Those of the jobs that were killed for want of memory."""
        return [job.outputs for job in self._jobs if job.starved]

    @property
    def silenced(self) -> list[str]:
        """Those of the compilers that some signal ended. ccache does not say which."""
        unexplained = (j for j in self._jobs if j.code == _SIGNALLED_BEHIND_CCACHE and not j.error)
        return [job.outputs for job in unexplained if job.outputs.endswith(".o")]

    @property
    def first(self) -> str | None:
        """The first error of the job that `precedence` puts first."""
        job = min(
            self._jobs,
            key=lambda job: (job.starved, precedence(job.outputs, job.last_words)),
            default=None,
        )
        if error := (job and job.error) or self._ninjas_error or (job and job.script.first):
            return shortened(error)
        if job:
            return shortened(f"{job.outputs}: {job.last_words or 'failed with no message'}")
        return None


class _Job:
    def __init__(self, outputs: str, code: str | None) -> None:
        self.outputs = outputs
        self.code = code
        self.starved = code == _KILLED
        self.error: str | None = None
        self.script = ConfigureErrors()  # A job may be a CMake script, as test discovery is.
        self.last_words = ""
        self._lines = 0

    def feed(self, line: str) -> None:
        self._lines += 1
        if self._lines > 1 and line.strip():
            self.last_words = line[:SEARCHED]
            self.script.feed(line)
            if not _NOT_THE_ERROR.match(line):
                self.starved |= not self.error and bool(_STARVED.search(line[:SEARCHED]))
                if _ERROR.search(line) and not ECHO.search(line):
                    self.error = self.error or line[:SEARCHED]
