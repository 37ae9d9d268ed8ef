"""Makes one file of a source and the project's own headers, and a command that needs no other."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.triage.lab.build import Build
from harness.triage.lab.command import Command
from harness.triage.reduce.criterion import Criterion

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>).*', re.MULTILINE)
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once.*\n?", re.MULTILINE)
_GUARD = re.compile(r"^#\s*ifndef\s+(\w+)\s*\n#\s*define\s+\1\b", re.MULTILINE)
_SEARCH = ("-I", "-isystem", "-iquote", "-idirafter")
_DEEPEST = 50


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One file that shows a failure."""

    text: str
    """Read as Latin-1, which gives every byte back."""
    command: Command
    criterion: Criterion

    @property
    def has_includes(self) -> bool:
        return bool(_INCLUDE.search(self.text))

    def write(self, folder: Path) -> tuple[Path, Path]:
        """The source, and the program that tests it."""
        (file := folder / self.command.source).write_bytes(self.text.encode("latin-1"))
        return file, self.criterion.write(folder)

    @property
    def lines(self) -> int:
        return self.text.rstrip().count("\n") + 1


def own_text(command: Command, build: Build) -> str:
    """With each header that is the project's in the place of its #include."""
    folders = [build.folder / value for flag, value in _pairs(command.flags) if flag in _SEARCH]
    home, taken = build.kit.tree.home, set[Path]()

    def inlined(file: Path, depth: int) -> str:
        text = file.read_bytes().decode("latin-1")
        if file in taken and (_ONCE.search(text) or _GUARD.search(text)):
            return ""
        taken.add(file)

        def included(line: re.Match[str]) -> str:
            places = [file.parent, *folders] if line[1] else folders
            found = next(
                (p.resolve() for f in places if (p := f / (line[1] or line[2])).is_file()), None
            )
            is_own = found and found.is_relative_to(home) and depth < _DEEPEST
            return inlined(found, depth + 1) if found and is_own else line[0]

        return _INCLUDE.sub(included, _ONCE.sub("", text))

    source = build.folder / command.source
    return inlined(source.resolve(), 0) if source.is_file() else ""


def detached(command: Command, build: Build, name: str, *, preprocessed: bool) -> Command:
    """For a file of that name, and without the flags that lead into the cell's folder."""
    home = build.kit.tree.home
    spent = (*_SEARCH, "-D", "-U", "-include") if preprocessed else ()
    flags = []
    for flag, value in _pairs(command.flags):
        is_local = flag in (*_SEARCH, "-include") and (
            build.folder / value
        ).resolve().is_relative_to(home)
        if (
            flag not in spent
            and not is_local
            and not flag.startswith(("@", "-fmodule-mapper", "-fdeps-"))
        ):
            flags += [flag, value] if flag not in ("-I", "-D", "-U") and value else [flag + value]
    return replace(command, flags=tuple(flags), source=name)


def _pairs(flags: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each flag with its value, if it is one of the preprocessor's."""
    remaining = iter(flags)
    for word in remaining:
        flag = next((f for f in (*_SEARCH, "-D", "-U", "-include") if word.startswith(f)), None)
        yield (
            (flag, word.removeprefix(flag).lstrip("=") or next(remaining, ""))
            if flag
            else (word, "")
        )
