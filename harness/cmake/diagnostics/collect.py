"""Collects the errors and warnings of a build from what ninja prints, step by step."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from msgspec import structs

from harness.cmake.cell_dir import CellDirectory
from harness.cmake.diagnostics import first_error
from harness.cmake.diagnostics.first_error import failure_sort_key, shorten_message
from harness.cmake.diagnostics.parse import DiagnosticParser
from harness.launcher.batch import RESTORED_HEADING
from harness.model.changes import MAX_DIAGNOSTICS, QUOTED_DIAGNOSTICS
from harness.model.results import CompilerDiagnostic

_MAKES = re.compile(
    r"(?:Building \S+ object|Linking \S+ (?:executable|\w+ library|shared module|device code)) (.*)"
)


class BuildDiagnosticsCollector:
    """The diagnostics of one build, by step. If ninja runs a step again, the new output counts."""

    def __init__(self, tree: CellDirectory) -> None:
        self._located = cache(partial(located_in, tree.build))
        self._texts: dict[CompilerDiagnostic, tuple[CompilerDiagnostic, str]] = {}
        self._by_step: dict[str, list[CompilerDiagnostic]] = {}
        self._failed: dict[str, tuple[bool, str]] = {}
        """This has the sort key of each step that failed."""

    @contextmanager
    def recording(self) -> Iterator[Callable[[str], object]]:
        """Yield a function that takes each line that one ninja prints."""
        step: _NinjaStepParser | None = None
        seen: set[str] = set()

        def read(line: str) -> None:
            nonlocal step
            status = first_error.NINJA_STATUS_LINE.match(line)
            if status or line.startswith(RESTORED_HEADING):
                self._store_step(step, seen)
                step = _NinjaStepParser(line[status.end() if status else 0 :].strip(), self._intern)
            elif step:
                step.feed(line)

        yield read
        self._store_step(step, seen)

    def conclude(self, note: Callable[[str], None]) -> tuple[CompilerDiagnostic, ...]:
        """Return each step's errors in the order printed, and then the warnings by source location.

        An error may cause others at earlier locations, so only the printed order shows the cause.
        """
        failed = sorted(self._failed, key=self._failed.__getitem__)
        of_failed = (each for step in failed for each in self._by_step[step])
        errors = dict.fromkeys(each for each in of_failed if each.severity == "error")
        warnings = {each for found in self._by_step.values() for each in found} - errors.keys()
        ordered = [*errors, *sorted(warnings, key=_location)]
        if ordered[QUOTED_DIAGNOSTICS:]:
            most = f", and only {MAX_DIAGNOSTICS} are listed" * (len(ordered) > MAX_DIAGNOSTICS)
            quoted = f"the first {QUOTED_DIAGNOSTICS} are quoted"
            note(f"of the build's errors and warnings, {quoted}{most}")
        return (
            *map(self._with_text, ordered[:QUOTED_DIAGNOSTICS]),
            *ordered[QUOTED_DIAGNOSTICS:MAX_DIAGNOSTICS],
        )

    @property
    def made(self) -> set[str]:
        """Return the objects and programs that this build has made."""
        steps = self._by_step.keys() - self._failed.keys()
        return {found[1].replace("\\", "/") for step in steps if (found := _MAKES.fullmatch(step))}

    def _store_step(self, step: "_NinjaStepParser | None", seen: set[str]) -> None:
        """Store a step's diagnostics.

        Steps with the same description add up within one run of ninja, and a later run replaces
        them.
        """
        if not step:
            return
        if step.name not in seen:
            self._by_step.pop(step.name, None)
            self._failed.pop(step.name, None)
        seen.add(step.name)
        if step.failed is not None:
            self._failed.setdefault(step.name, failure_sort_key(step.failed, step.last_line))
        self._by_step.setdefault(step.name, []).extend(step.close())

    def _intern(self, found: CompilerDiagnostic) -> CompilerDiagnostic:
        """Return the diagnostic without its text, and store one text for all its repeats."""
        bare = structs.replace(found, text="", file=found.file and self._located(found.file))
        bare, text = self._texts.get(bare, (bare, found.text))
        # Many compiles may quote one line of a header, and they end in any order.
        self._texts[bare] = bare, min(text, found.text)
        return bare

    def _with_text(self, bare: CompilerDiagnostic) -> CompilerDiagnostic:
        return structs.replace(bare, text=self._texts[bare][1])


def located_in(build: Path, file: str) -> str:
    """Return one name for a file, however it was included and with or without ccache."""
    path = os.path.normpath(build / file)
    return Path(path).as_posix() if os.path.lexists(path) else file


class _NinjaStepParser:
    """A parser for the output of one ninja step.

    ninja prints the step's description, then `FAILED:` and the command if it failed, then its
    output.
    """

    def __init__(
        self, name: str, intern: Callable[[CompilerDiagnostic], CompilerDiagnostic]
    ) -> None:
        self.name = name
        self.failed: str | None = None
        """If the step failed, these are its outputs."""
        self.last_line = ""
        self._intern = intern
        self._found: dict[str, dict[CompilerDiagnostic, None]] = {"error": {}, "warning": {}}
        self._messages = DiagnosticParser(self._add)
        self._expects_command = False

    def feed(self, line: str) -> None:
        if self._expects_command:
            self._expects_command = False
        elif failed := first_error.NINJA_FAILED_LINE.match(line):
            self.failed, self._expects_command = failed[2].strip(), True
        elif not line.startswith("ninja: "):
            self._messages.feed(line)
            self.last_line = line.strip() or self.last_line

    def close(self) -> list[CompilerDiagnostic]:
        """Return the step's diagnostics. A failed step always has an error."""
        self._messages.close()
        errors, warnings = self._found.values()
        if self.failed is not None and not errors:
            message = shorten_message(f"{self.name}: {self.last_line or 'failed with no message'}")
            self._add(CompilerDiagnostic(severity="error", message=message, text=message))
        # The word `error` means nothing from a step that succeeded.
        return [*warnings] if self.failed is None else [*errors, *warnings]

    def _add(self, found: CompilerDiagnostic) -> None:
        if len(alike := self._found[found.severity]) <= MAX_DIAGNOSTICS:
            alike[self._intern(found)] = None


def _location(each: CompilerDiagnostic) -> tuple[str, int, int, str, str]:
    return each.file or "", each.line or 0, each.column or 0, each.message, each.flag or ""
