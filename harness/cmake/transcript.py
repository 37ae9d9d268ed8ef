"""Collects the errors and warnings of a build from what ninja prints, step by step."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from msgspec import structs

from harness.cmake.diagnostics import FAILED, STATUS, precedence, shortened
from harness.cmake.messages import Messages
from harness.cmake.tree import Tree
from harness.cmake.view import FOLDER
from harness.model.changes import MOST_DIAGNOSTICS
from harness.model.results import Diagnostic

_QUOTED = 100
"""How many of a cell's diagnostics have their text."""
_MAKES = re.compile(
    r"(?:Building \S+ object|Linking \S+ (?:executable|\w+ library|shared module|device code)) (.*)"
)
_UP_TO_THE_VIEW = re.compile(rf"(?<![\w./])(?:\.\./){{2,}}(?={FOLDER}/)")


class Transcript:
    """What the steps of one build said. A step that a later ninja runs again speaks anew."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._located = cache(self._locate)
        self._texts: dict[Diagnostic, tuple[Diagnostic, str]] = {}
        self._said: dict[str, list[Diagnostic]] = {}
        self._failed: dict[str, tuple[bool, str]] = {}
        """Each step that failed, with its precedence."""

    @contextmanager
    def recording(self) -> Iterator[Callable[[str], object]]:
        """Yield a function that takes each line that one ninja prints."""
        step: _Step | None = None
        seen: set[str] = set()

        def read(line: str) -> None:
            nonlocal step
            if status := STATUS.match(line):
                self._file_away(step, seen)
                step = _Step(line[status.end() :].strip(), self._intern)
            elif step:
                # ccache makes a nested build's paths relative to that build's own folder.
                step.feed(_UP_TO_THE_VIEW.sub("../", line))

        yield read
        self._file_away(step, seen)

    def conclude(self, note: Callable[[str], None]) -> tuple[Diagnostic, ...]:
        """Return each step's errors as it printed them, and then the warnings by their places.

        An error may bring others about at earlier places, so only that order shows the cause.
        """
        failed = sorted(self._failed, key=self._failed.__getitem__)
        errors = {each: None for s in failed for each in self._said[s] if each.severity == "error"}
        warnings = {each for found in self._said.values() for each in found if each not in errors}
        ordered = [*errors, *sorted(warnings, key=_place)]
        if ordered[_QUOTED:]:
            most = f", and only {MOST_DIAGNOSTICS} are listed" * (len(ordered) > MOST_DIAGNOSTICS)
            note(f"of the build's errors and warnings, the first {_QUOTED} are quoted{most}")
        return (*map(self._with_text, ordered[:_QUOTED]), *ordered[_QUOTED:MOST_DIAGNOSTICS])

    @property
    def made(self) -> set[str]:
        """The objects and programs that this build has made."""
        steps = self._said.keys() - self._failed.keys()
        return {output for step in steps if (output := _output(step))}

    def _file_away(self, step: "_Step | None", seen: set[str]) -> None:
        """Steps that share a description add up within one ninja, and a later ninja starts anew."""
        if not step:
            return
        if step.name not in seen:
            self._said.pop(step.name, None)
            self._failed.pop(step.name, None)
        seen.add(step.name)
        if step.failed is not None:
            self._failed.setdefault(step.name, precedence(step.failed, step.last_words))
        self._said.setdefault(step.name, []).extend(step.close())

    def _intern(self, found: Diagnostic) -> Diagnostic:
        bare = structs.replace(found, text="", file=found.file and self._located(found.file))
        bare, text = self._texts.get(bare, (bare, found.text))
        # Many compiles may quote one line of a header, and they end in any order.
        self._texts[bare] = bare, min(text, found.text)
        return bare

    def _with_text(self, bare: Diagnostic) -> Diagnostic:
        return structs.replace(bare, text=self._texts[bare][1])

    def _locate(self, file: str) -> str:
        """One name for a file, however it was included and whether or not ccache was at work."""
        path = os.path.normpath(self._tree.build / file)
        return Path(path).as_posix() if os.path.lexists(path) else file


class _Step:
    """ninja prints a step's description, then `FAILED:` and its command if so, then its output."""

    def __init__(self, name: str, intern: Callable[[Diagnostic], Diagnostic]) -> None:
        self.name = name
        self.failed: str | None = None
        """Its outputs, if it failed."""
        self.last_words = ""
        self._intern = intern
        self._found: dict[str, dict[Diagnostic, None]] = {"error": {}, "warning": {}}
        self._messages = Messages(self._add)
        self._command_is_due = False

    def feed(self, line: str) -> None:
        if self._command_is_due:
            self._command_is_due = False
        elif failed := FAILED.match(line):
            self.failed, self._command_is_due = failed[2].strip(), True
        elif not line.startswith("ninja: "):
            self._messages.feed(line)
            self.last_words = line.strip() or self.last_words

    def close(self) -> list[Diagnostic]:
        self._messages.close()
        errors, warnings = self._found.values()
        if self.failed is not None and not errors:
            message = shortened(f"{self.name}: {self.last_words or 'failed with no message'}")
            self._add(Diagnostic(severity="error", message=message, text=message))
        # The word `error` means nothing from a step that went through.
        return [*warnings] if self.failed is None else [*errors, *warnings]

    def _add(self, found: Diagnostic) -> None:
        if len(alike := self._found[found.severity]) <= MOST_DIAGNOSTICS:
            alike[self._intern(found)] = None


def _output(step: str) -> str | None:
    return found[1].replace("\\", "/") if (found := _MAKES.fullmatch(step)) else None


def _place(each: Diagnostic) -> tuple[str, int, int, str, str]:
    return each.file or "", each.line or 0, each.column or 0, each.message, each.flag or ""
