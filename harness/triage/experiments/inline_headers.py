"""Inlines the project's headers into a source, and makes a command for that file alone."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness.triage.experiments.build_tree import ExperimentBuildTree
from harness.triage.experiments.compile_command import CompileCommand

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>).*', re.MULTILINE)
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once.*\n?", re.MULTILINE)
_GUARD = re.compile(r"^#\s*ifndef\s+(\w+)\s*\n#\s*define\s+\1\b", re.MULTILINE)
_SEARCH_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter")
_PATH_FLAGS = (*_SEARCH_FLAGS, "-include")
_PREPROCESSOR_FLAGS = (*_PATH_FLAGS, "-D", "-U")
_MODULE_FLAGS = ("@", "-fmodule-mapper", "-fdeps-")
_DEEPEST = 50


def inline_project_headers(command: CompileCommand, build: ExperimentBuildTree) -> str:
    """Return the source with each of the project's own headers in place of its #include."""
    flags = _flags_with_values(command.flags)
    directories = [build.directory / value for flag, value in flags if flag in _SEARCH_FLAGS]
    home, taken = build.built_cell.tree.home, set[Path]()

    def inlined(file: Path, depth: int) -> str:
        text = file.read_bytes().decode("latin-1")
        if file in taken and (_ONCE.search(text) or _GUARD.search(text)):
            return ""
        taken.add(file)

        def included(line: re.Match[str]) -> str:
            places = [file.parent, *directories] if line[1] else directories
            paths = (place / (line[1] or line[2]) for place in places)
            found = next((path.resolve() for path in paths if path.is_file()), None)
            if found and found.is_relative_to(home) and depth < _DEEPEST:
                return inlined(found, depth + 1)
            return line[0]

        return INCLUDE.sub(included, _ONCE.sub("", text))

    source = build.directory / command.source
    return inlined(source.resolve(), 0) if source.is_file() else ""


def standalone_command(
    command: CompileCommand, build: ExperimentBuildTree, name: str, *, preprocessed: bool
) -> CompileCommand:
    """Return the command for a standalone file, without paths into the cell's directory."""
    home = build.built_cell.tree.home
    flags = []
    for flag, value in _flags_with_values(command.flags):
        is_applied = preprocessed and flag in _PREPROCESSOR_FLAGS
        is_local = flag in _PATH_FLAGS and (build.directory / value).resolve().is_relative_to(home)
        if not (is_applied or is_local or flag.startswith(_MODULE_FLAGS)):
            flags += [flag, value] if flag not in ("-I", "-D", "-U") and value else [flag + value]
    return replace(command, flags=tuple(flags), source=name)


def _flags_with_values(flags: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each flag with its value. Only the preprocessor's flags have a value here."""
    remaining = iter(flags)
    for word in remaining:
        if flag := next(filter(word.startswith, _PREPROCESSOR_FLAGS), None):
            yield flag, word.removeprefix(flag).lstrip("=") or next(remaining, "")
        else:
            yield word, ""
