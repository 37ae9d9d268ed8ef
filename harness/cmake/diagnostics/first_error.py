"""Picks the first real error out of a configure or build log, a line at a time."""

import re

from harness.model.results import truncate_text

_LONGEST = 600
SEARCHED_CHARACTERS = 2000
"""Only this many characters of a line are searched. Templates make lines of megabytes."""
_ERROR = re.compile(
    r"\b(error|fatal)\s*+(#[\w-]+|[A-Z]+\d+)?\s*:|undefined reference to|multiple definition of"
    r"|ld[.\w]{0,20}: cannot (find|open)|ld: final link failed|^Undefined symbols for architecture"
    r"|: sorry, unimplemented: "
)
# Quoted source, warnings and notes may all contain the word `error:`.
_NOT_THE_ERROR = re.compile(r"\s|\d+\s+\||[^ ]*(:\d+|\([\d,]+\)): (warning|note|remark)\b")
# With these, the driver only repeats an error that another program has already described.
REPEATED_ERROR = re.compile(r"ld returned \d+ exit status|linker command failed")
# gcc, clang, nvcc, the linkers and the shell print these when a program runs out of memory.
_OUT_OF_MEMORY = re.compile(
    r"Killed signal terminated program|unable to execute command: Killed|^(.*: )?Killed$"
    r"|(terminated with|died due to) signal 9\b|internal compiler error: Killed"
    r"|^(\S+: )*(virtual memory exhausted|out of memory allocating|LLVM ERROR: out of memory)"
    r"|ld[.\w]{0,20}: .*([Mm]emory exhausted|Cannot allocate memory)"
    r"|Catastrophic error: out of memory"
)
_KILLED = "137"
NINJA_STATUS_LINE = re.compile(r"\[(\d{1,9})/(\d{1,9})\] ")
NINJA_FAILED_LINE = re.compile(r"FAILED: (?:\[code=(-?\d+)\] )?(.*)")


def shorten_message(text: str) -> str:
    """Return the text on one line, cut to the length of a message."""
    return truncate_text(" ".join(text.split()), _LONGEST)


def failure_sort_key(outputs: str, last_line: str) -> tuple[bool, str]:
    """Return the sort key of a failed step.

    Which step ends first is chance, so their outputs decide. A step that printed nothing comes
    last, as does the step around a nested ninja.
    """
    return not last_line, outputs


def unused_defines(output: str) -> list[str]:
    """Return the defines that CMake warns were not used. It warns only of those new to the tree."""
    found = re.search(r"variables were not used by the project:\n\n((?: +\S+\n)+)", output)
    return found[1].split() if found else []


class ConfigureErrorParser:
    """A parser that finds CMake's first error, with the indented paragraphs that belong to it."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._cause: str | None = None
        self._complete = False

    def feed(self, line: str) -> None:
        line = line[:SEARCHED_CHARACTERS]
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
        """Return the first error on one line, if there is one."""
        lines = [*self._lines[:4], self._cause] if self._cause else self._lines
        return shorten_message(" ".join(lines)) or None


class BuildErrorParser:
    """A parser that finds the failed steps in ninja's output.

    ninja prints `FAILED:`, then the step's command, then its output.
    """

    def __init__(self) -> None:
        self.kept_going = False
        """If true, ninja built everything that the errors did not block."""
        self.unfinished: list[str] = []
        """A tool other than ninja gave up on these names of its graph, besides the failed steps."""
        self._steps: list[_FailedStep] = []
        self._current: _FailedStep | None = None
        self._ninjas_error: str | None = None

    def feed(self, line: str) -> None:
        if failed := NINJA_FAILED_LINE.match(line):
            self._current = _FailedStep(failed[2].strip(), failed[1])
            self._steps.append(self._current)
        elif NINJA_STATUS_LINE.match(line) or line.startswith("ninja: "):
            self._current = None
            self.kept_going = bool(re.match("ninja: build stopped: (cannot make|subcommand)", line))
            if line.startswith(("ninja: error", "ninja: fatal")):
                self._ninjas_error = self._ninjas_error or line
        elif self._current:
            self._current.feed(line)

    @property
    def failed(self) -> list[str]:
        """Return the outputs of each failed step, joined by spaces as ninja prints them."""
        return [step.outputs for step in self._steps]

    @property
    def out_of_memory(self) -> list[str]:
        """Return the outputs of the steps that ran out of memory."""
        return [step.outputs for step in self._steps if step.out_of_memory]

    @property
    def first(self) -> str | None:
        """Return the first error of the failed step that sorts first."""
        step = min(self._steps, key=_FailedStep.sort_key, default=None)
        error = (step and step.error) or self._ninjas_error or (step and step.script.first)
        if step and not error:
            error = f"{step.outputs}: {step.last_line or 'failed with no message'}"
        return shorten_message(error) if error else None


class _FailedStep:
    """One step that ninja reported as failed, and what its output shows."""

    def __init__(self, outputs: str, code: str | None) -> None:
        self.outputs = outputs
        self.out_of_memory = code == _KILLED
        self.error: str | None = None
        self.script = ConfigureErrorParser()  # A step may be a CMake script, as test discovery is.
        self.last_line = ""
        self._lines = 0

    def sort_key(self) -> tuple[bool, tuple[bool, str]]:
        """Return a key that puts the steps that ran out of memory last."""
        return self.out_of_memory, failure_sort_key(self.outputs, self.last_line)

    def feed(self, line: str) -> None:
        self._lines += 1
        if self._lines > 1 and line.strip():
            self.last_line = start = line[:SEARCHED_CHARACTERS]
            self.script.feed(line)
            if not (self.error or _NOT_THE_ERROR.match(line)):
                self.out_of_memory |= bool(_OUT_OF_MEMORY.search(start))
                if _ERROR.search(line) and not REPEATED_ERROR.search(line):
                    self.error = start
