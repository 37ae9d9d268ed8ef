"""Reads a build tree's probes, which show the command that a user of a library compiles with.

`scripts/usage_probe.cmake` makes them. They are targets that nothing builds.
"""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from harness.cmake.analysis.parser import is_cmake_true
from harness.cmake.introspect.compile_commands import with_response_files
from harness.cmake.introspect.fileapi import CMakeCodeModel
from harness.cmake.introspect.ninja_graph import OBJECT_SUFFIXES, NinjaStep, ninja_steps
from harness.cmake.introspect.shell_words import split_command

FIRST_WITH_PROBES = "3.7"
_PROBE = re.compile(r"harness_probe_(\d+)(?:\.(c|cpp|cu|hip))?")
_LANGUAGES = {"c": "C", "cpp": "CXX", "cu": "CUDA", "hip": "HIP"}
_INCLUDE = re.compile(r"(?:[-/]I|-isystem=?|[-/]external:I|-imsvc)(.*)")
_FOR_THE_BUILD = re.compile(r"\$<BUILD_INTERFACE:(.*)>")


@dataclass(frozen=True)
class CompileTemplate:
    """The command that compiles one source file, which can be turned to another."""

    words: tuple[str, ...]
    source: str
    """The words hold this name of the source, and `output` as that of the object."""
    output: str
    directory: Path
    language: str

    @classmethod
    def of(cls, step: NinjaStep, build: Path, language: str) -> "CompileTemplate":
        """Return the compile that one of ninja's steps runs."""
        text = with_response_files(step.command, build)
        is_posix = os.name != "nt"
        words = split_command(text) if is_posix else shlex.split(text.replace("\\", "\\\\"))
        own = tuple(takewhile(lambda word: word != "&&", words))
        name = Path(step.file).name
        source = next((word for word in own[::-1] if Path(word).name == name), step.file)
        return cls(own, source, step.output, build, language)

    @cached_property
    def include_dirs(self) -> tuple[Path, ...]:
        """Return the directories that the command's flags put on the search path."""
        pairs = zip(self.words, [*self.words[1:], ""], strict=True)
        names = (found[1] or after for word, after in pairs if (found := _INCLUDE.fullmatch(word)))
        return tuple(Path(os.path.normpath(self.directory / name)) for name in names)

    def from_program(self, compiler: str) -> "CompileTemplate":
        """Return the command without any launcher that stands before the compiler."""
        start = self.words.index(compiler) if compiler in self.words else 0
        return replace(self, words=self.words[start:])

    def for_files(self, source: str, output: str) -> list[str]:
        """Return the words with another source and object. The depfile follows the object."""
        moved = (word.replace(self.output, output) for word in self.words)
        return [source if word == self.source else word for word in moved]


@dataclass(frozen=True, kw_only=True, eq=False)
class ProbedLibrary:
    """A library target, with the command that its users compile with in each language."""

    name: str
    """This is empty for the probe of no library, which has the top directory's settings."""
    type: str = ""
    directory: Path
    export_name: str = ""
    is_in_all: bool = True
    has_interface_dirs: bool = False
    """If false, it gives its users no include directory, and its commands have its own."""
    declared_headers: tuple[Path, ...] = ()
    """These are in its public file sets, or in its PUBLIC_HEADER property."""
    commands: Mapping[str, CompileTemplate]

    @property
    def include_dirs(self) -> tuple[Path, ...]:
        return tuple({d: None for each in self.commands.values() for d in each.include_dirs})


def without_probes(model: CMakeCodeModel) -> CMakeCodeModel:
    """Return a project's model with only its own targets."""
    own = {name: target for name, target in model.targets.items() if not _PROBE.fullmatch(name)}
    return replace(model, targets=own)


def probe_commands(build: Path) -> dict[int, dict[str, CompileTemplate]]:
    """Return the commands of each probe in a build tree, by its number and by language."""
    commands: defaultdict[int, dict[str, CompileTemplate]] = defaultdict(dict)
    for step in ninja_steps(build):
        found = _PROBE.fullmatch(step.file.replace("\\", "/").rpartition("/")[2])
        if found and found[2] and step.output.endswith(OBJECT_SUFFIXES):
            language = _LANGUAGES[found[2]]
            commands[int(found[1])][language] = CompileTemplate.of(step, build, language)
    return dict(commands)


def probed_libraries(build: Path, source: Path) -> Iterator[ProbedLibrary]:
    """Yield the probe of no library, and then each library of the project, in CMake's order."""
    for number, commands in sorted(probe_commands(build).items()):
        if not number:
            yield ProbedLibrary(name="", directory=source, commands=commands)
            continue
        file = build / "CMakeFiles/harness_probes" / f"harness_probe_{number}.txt"
        lines = os.fsdecode(file.read_bytes()).replace("\r", "").split("\n", 6)
        name, type, directory, export_name, is_excluded, interface_dirs, headers = lines
        listed = (_FOR_THE_BUILD.sub(r"\1", each) for each in headers.split(";") if each)
        paths = (Path(os.path.normpath(Path(directory, each))) for each in listed)
        yield ProbedLibrary(
            name=name,
            type=type,
            directory=Path(directory),
            export_name=export_name or name,
            is_in_all=not is_cmake_true(is_excluded),
            has_interface_dirs=bool(interface_dirs),
            declared_headers=tuple(filter(Path.is_file, paths)),
            commands=commands,
        )
