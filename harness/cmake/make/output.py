"""Puts what make prints into ninja's form, which the logs and all their readers have."""

import re
from collections.abc import Callable

from harness.cmake.native_build import BuildOutputReader

_MAKE = r"\S*make(?:\.exe)?(?:\[\d+\])?: "
_PROGRESS = re.compile(r"\[ *(\d{1,3})%\] (.*)")
_FAILED = re.compile(rf"{_MAKE}\*\*\* \[(?:(.*?):\d+: )?(.*)\] (?!Deleting)(?:Error (\d+)|(.*))")
_NO_RULE = re.compile(rf"{_MAKE}\*\*\* No rule to make target '(.*?)'(?:, needed by '(.*)')?\..*")
_STOPPED = re.compile(r"(.*):\d+: \*\*\* .*Stop\.")
_CHATTER = re.compile(
    rf"{_MAKE}(Target '.*' not remade because|\*\*\* (Waiting for unfinished|(\[.*\] )?Deleting))"
)
_SIGNALS = {"Illegal": 4, "Aborted": 6, "Bus": 7, "Floating": 8, "Killed": 9, "Segmentation": 11}


class MakeOutputReader(BuildOutputReader):
    """A reader for a make that prints each step's output in one piece.

    make says that a step failed after the step's output, and ninja says so before it. So the output
    is held back until the next step begins.
    """

    def __init__(self, emit: Callable[[str], None], command_of: Callable[[str], str]) -> None:
        super().__init__(emit)
        self._command_of = command_of
        self._held: list[str] = []
        self._percent = 0
        self._is_in_step = False
        self._has_failed = False

    def feed(self, line: str) -> None:
        if progress := _PROGRESS.fullmatch(line):
            self.close()
            self._percent = int(progress[1])
            self._announce(progress[2])
        elif failed := _FAILED.fullmatch(line):
            self._on_failure(failed)
        elif no_rule := _NO_RULE.fullmatch(line):
            self.close()
            self._held, self._is_in_step = [line], False
            self._report(no_rule[2] or no_rule[1], 2)
        elif stopped := _STOPPED.fullmatch(line):
            self._held.append(line)
            self._report(stopped[1], 2)
        elif not _CHATTER.match(line):
            self._held.append(line)

    def close(self) -> None:
        if self._held and not self._is_in_step:
            self._announce("Running make")
        held, self._held = self._held, []
        for line in held:
            self._emit(line)

    def _on_failure(self, failed: re.Match[str]) -> None:
        makefile, output = failed[1] or "", failed[2]
        self.unfinished.append(output)
        # The makes above a failed step each report it again.
        is_repeat = makefile.endswith("Makefile2") or (makefile == "Makefile" and failed[3] == "2")
        if not (is_repeat and self._has_failed):
            signal = _SIGNALS.get((failed[4] or "").partition(" ")[0], 15)
            self._report(output, int(failed[3] or 128 + signal))

    def _announce(self, description: str) -> None:
        self._emit(f"[{self._percent}/100] {description}")
        self._is_in_step = True

    def _report(self, output: str, code: int) -> None:
        """Emit a failed step, with the output that was held back."""
        if not self._is_in_step:
            self._announce(f"Making {output}")
        self._emit(f"FAILED: [code={code}] {output}")
        self._emit(self._command_of(output) or f"make {output}")
        self.close()
        self._is_in_step, self._has_failed = False, True
