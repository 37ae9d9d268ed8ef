"""Keeps what each step of a build said, since ninja does not repeat it for one that is up to date.

ninja's output goes to a file in the build tree as it comes. So the warnings of an object are not
lost with a run that is killed after making it.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec import structs

from harness.cmake import graph
from harness.cmake.diagnostics import FAILED, STATUS, shortened
from harness.cmake.messages import Messages
from harness.cmake.tree import Tree
from harness.cmake.view import FOLDER
from harness.model.changes import MOST_DIAGNOSTICS
from harness.model.results import Diagnostic
from harness.system.files import replacing

_QUOTED = 100
"""How many of a cell's diagnostics have their text."""
_MAKES = re.compile(
    r"(?:Building \S+ object|Linking \S+ (?:executable|\w+ library|shared module|device code)) (.*)"
)
_UP_TO_THE_VIEW = re.compile(rf"(?<![\w./])(?:\.\./){{2,}}(?={FOLDER}/)")
_NEXT_NINJA = "\0\n"


class _Kept(msgspec.Struct):
    warnings: list[Diagnostic] = []
    """Each once, though a header's may come from every object."""
    steps: dict[str, list[int]] = {}
    """By the description that ninja prints."""
    nested: set[str] = set()
    """The steps that belong to a build within the build."""


class Transcript:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._raw, self._file = tree.build / ".harness-output", tree.build / ".harness-warnings"
        self._located = cache(self._locate)
        self._texts: dict[Diagnostic, tuple[Diagnostic, str]] = {}
        self._said: dict[str, set[Diagnostic]] = {}
        self._nested: set[str] = set()
        self._ran: set[str] = set()
        self._failed: set[str] = set()
        self._load()
        if self._raw.exists():
            self._absorb()
            self._ran, self._failed = set(), set()
            self._load()

    @contextmanager
    def recording(self) -> Iterator[Callable[[str], object]]:
        """Yields a function for each line that one ninja prints."""
        with self._raw.open("a", encoding="utf-8", newline="\n", buffering=1) as file:
            file.write(_NEXT_NINJA)
            yield lambda line: file.write(f"{line}\n")

    def conclude(self, goals: Sequence[str], note: Callable[[str], None]) -> tuple[Diagnostic, ...]:
        """What a fresh build of the goals would have said: errors first, then by place."""
        self._absorb()
        idle = self._current(self._said.keys() - self._ran, goals)
        if idle and self._failed:
            idle -= graph.out_of_date(self._tree, goals)
        said = {each for step in idle | self._ran for each in self._said.get(step, ())}
        ordered = sorted(said, key=_order)
        if ordered[_QUOTED:]:
            most = f", and only {MOST_DIAGNOSTICS} are listed" * (len(ordered) > MOST_DIAGNOSTICS)
            note(f"of the build's errors and warnings, the first {_QUOTED} are quoted{most}")
        return (*map(self._with_text, ordered[:_QUOTED]), *ordered[_QUOTED:MOST_DIAGNOSTICS])

    @property
    def made(self) -> set[str]:
        """The objects and programs that this build has made."""
        return {output for step in self._ran - self._failed if (output := _output(step))}

    def _absorb(self) -> None:
        with self._raw.open(encoding="utf-8", errors="replace", newline="\n") as lines:
            self._read(lines)
        if self._ran:
            self._save()
        self._raw.unlink()

    def _read(self, lines: Iterable[str]) -> None:
        step: _Step | None = None
        seen: set[str] = set()
        for line in lines:
            status = STATUS.match(line)
            if status or line == _NEXT_NINJA:
                self._file_away(step, seen)
                step = _Step(line[status.end() :].strip(), self._intern) if status else None
                seen = seen if status else set()
            elif step:
                # ccache makes a nested build's paths relative to that build's own folder.
                step.feed(_UP_TO_THE_VIEW.sub("../", line.rstrip("\n")))
        self._file_away(step, seen)

    def _file_away(self, step: "_Step | None", seen: set[str]) -> None:
        """Steps that share a description add up within one ninja, and a later ninja starts anew."""
        if not step:
            return
        if step.name not in seen:
            self._said.pop(step.name, None)
            self._failed.discard(step.name)
        seen.add(step.name)
        self._ran.add(step.name)
        self._failed.update([step.name] if step.failed else [])
        if said := step.close():
            self._said.setdefault(step.name, set()).update(said)

    def _intern(self, found: Diagnostic) -> Diagnostic:
        bare = structs.replace(found, text="", file=found.file and self._located(found.file))
        bare = self._texts.get(bare, (bare, ""))[0]
        self._texts[bare] = bare, found.text
        return bare

    def _with_text(self, bare: Diagnostic) -> Diagnostic:
        return structs.replace(bare, text=self._texts[bare][1])

    def _locate(self, file: str) -> str:
        """One name for a file, however it was included and whether or not ccache was at work."""
        path = os.path.normpath(self._tree.build / file)
        return Path(path).as_posix() if os.path.lexists(path) else file

    def _current(self, steps: Collection[str], goals: Sequence[str]) -> set[str]:
        """Those that the build still has."""
        if not steps:
            return set()
        needed = graph.needed_for(self._tree, goals)
        commands = cache(lambda: graph.descriptions(self._tree))

        def is_current(step: str) -> bool:
            if step in self._nested:
                files = (Path(each.file) for each in self._said[step] if each.file)
                # Unlike Path's, this takes a name that is too long for one that is absent.
                return all(map(os.path.exists, filter(Path.is_absolute, files)))
            return output in needed if (output := _output(step)) else step in commands()

        return set(filter(is_current, steps))

    def _load(self) -> None:
        self._said = {}
        with suppress(OSError, ValueError, IndexError):
            kept = msgspec.json.decode(self._file.read_bytes(), type=_Kept)
            warnings = [self._intern(each) for each in kept.warnings]
            self._said = {step: {warnings[n] for n in found} for step, found in kept.steps.items()}
            self._nested = kept.nested

    def _save(self) -> None:
        """A step that failed will run again, and speak for itself."""
        kept = {step: said for step, said in self._said.items() if step not in self._failed}
        if news := self._ran & kept.keys():
            self._nested = (self._nested - news) | _not_in_graph(self._tree, news)
        places: dict[Diagnostic, int] = {}
        steps = {
            step: [places.setdefault(each, len(places)) for each in said]
            for step, said in kept.items()
        }
        record = _Kept(list(map(self._with_text, places)), steps, self._nested & kept.keys())
        with replacing(self._file) as draft:
            draft.write_bytes(msgspec.json.encode(record))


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


def _not_in_graph(tree: Tree, steps: Iterable[str]) -> set[str]:
    outputs, commands = graph.outputs(tree), cache(lambda: graph.descriptions(tree))
    return {s for s in steps if (o not in outputs if (o := _output(s)) else s not in commands())}


def _order(each: Diagnostic) -> tuple[str, str, int, int, str, str]:
    place = each.file or "", each.line or 0, each.column or 0
    return each.severity, *place, each.message, each.flag or ""
