"""Makes one file of a source and the project's own headers, and a command that needs no other."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness.triage.lab.build import Build
from harness.triage.lab.command import Command

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>).*', re.MULTILINE)
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once.*\n?", re.MULTILINE)
_GUARD = re.compile(r"^#\s*ifndef\s+(\w+)\s*\n#\s*define\s+\1\b", re.MULTILINE)
_SEARCH = ("-I", "-isystem", "-iquote", "-idirafter")
_WITH_A_PATH = (*_SEARCH, "-include")
_OF_THE_PREPROCESSOR = (*_WITH_A_PATH, "-D", "-U")
_OF_MODULES = ("@", "-fmodule-mapper", "-fdeps-")
_DEEPEST = 50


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
            paths = (place / (line[1] or line[2]) for place in places)
            found = next((path.resolve() for path in paths if path.is_file()), None)
            if found and found.is_relative_to(home) and depth < _DEEPEST:
                return inlined(found, depth + 1)
            return line[0]

        return INCLUDE.sub(included, _ONCE.sub("", text))

    source = build.folder / command.source
    return inlined(source.resolve(), 0) if source.is_file() else ""


def detached(command: Command, build: Build, name: str, *, preprocessed: bool) -> Command:
    """For a file of that name, and without the flags that lead into the cell's folder."""
    home = build.kit.tree.home
    flags = []
    for flag, value in _pairs(command.flags):
        is_spent = preprocessed and flag in _OF_THE_PREPROCESSOR
        is_local = flag in _WITH_A_PATH and (build.folder / value).resolve().is_relative_to(home)
        if not (is_spent or is_local or flag.startswith(_OF_MODULES)):
            flags += [flag, value] if flag not in ("-I", "-D", "-U") and value else [flag + value]
    return replace(command, flags=tuple(flags), source=name)


def _pairs(flags: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each flag with its value, if it is one of the preprocessor's."""
    remaining = iter(flags)
    for word in remaining:
        if flag := next(filter(word.startswith, _OF_THE_PREPROCESSOR), None):
            yield flag, word.removeprefix(flag).lstrip("=") or next(remaining, "")
        else:
            yield word, ""
