"""Collects the errors and warnings of a build from what ninja prints, step by step."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from msgspec import structs

from harness.cmake.diagnostics import FAILED, STATUS, shortened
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
        self._said: dict[str, set[Diagnostic]] = {}
        self._failed: set[str] = set()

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
        """Return the errors and then the warnings, each in the order of their places."""
        said = {each for found in self._said.values() for each in found}
        ordered = sorted(said, key=_order)
        if ordered[_QUOTED:]:
            most = f", and only {MOST_DIAGNOSTICS} are listed" * (len(ordered) > MOST_DIAGNOSTICS)
            note(f"of the build's errors and warnings, the first {_QUOTED} are quoted{most}")
        return (*map(self._with_text, ordered[:_QUOTED]), *ordered[_QUOTED:MOST_DIAGNOSTICS])

    @property
    def made(self) -> set[str]:
        """The objects and programs that this build has made."""
        return {output for step in self._said.keys() - self._failed if (output := _output(step))}

    def _file_away(self, step: "_Step | None", seen: set[str]) -> None:
        """Steps that share a description add up within one ninja, and a later ninja starts anew."""
        if not step:
            return
        if step.name not in seen:
            self._said.pop(step.name, None)
            self._failed.discard(step.name)
        seen.add(step.name)
        self._failed.update([step.name] if step.failed else [])
        self._said.setdefault(step.name, set()).update(step.close())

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
        self.failed = False
        self._intern = intern
        self._found: dict[str, set[Diagnostic]] = {"error": set(), "warning": set()}
        self._messages = Messages(self._add)
        self._command_is_due = False
        self._last_words = ""

    def feed(self, line: str) -> None:
        if self._command_is_due:
            self._command_is_due = False
        elif FAILED.match(line):
            self.failed = self._command_is_due = True
        elif not line.startswith("ninja: "):
            self._messages.feed(line)
            self._last_words = line.strip() or self._last_words

    def close(self) -> set[Diagnostic]:
        self._messages.close()
        errors, warnings = self._found.values()
        if self.failed and not errors:
            message = shortened(f"{self.name}: {self._last_words or 'failed with no message'}")
            self._add(Diagnostic(severity="error", message=message, text=message))
        # The word `error` means nothing from a step that went through.
        return errors | warnings if self.failed else warnings

    def _add(self, found: Diagnostic) -> None:
        if len(alike := self._found[found.severity]) <= MOST_DIAGNOSTICS:
            alike.add(self._intern(found))


def _output(step: str) -> str | None:
    return found[1].replace("\\", "/") if (found := _MAKES.fullmatch(step)) else None


def _order(each: Diagnostic) -> tuple[str, str, int, int, str, str]:
    place = each.file or "", each.line or 0, each.column or 0
    return each.severity, *place, each.message, each.flag or ""
