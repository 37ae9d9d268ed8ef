"""Lists a build's sources, each with the command that really compiles it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path

from harness.backends import DEVICE_LANGUAGES
from harness.cmake.introspect.fileapi import CMakeCodeModel, TranslationUnit
from harness.cmake.introspect.ninja_graph import OBJECT_SUFFIXES, NinjaStep, ninja_steps
from harness.toolchains import backend_toolchain

_LANGUAGES = {
    "c": "C",
    **dict.fromkeys(("cpp", "cc", "cxx", "c++", "C"), "CXX"),
    **{end: name for name, backend in DEVICE_LANGUAGES.items() for end in backend.source_suffixes},
}
_RESPONSE_FILE = re.compile(r'(?<= )(?:(?:"@|@")([^"]+)"|@(\S+))')
_OBJECT = re.compile(r"([^/\\]+)\.dir[/\\].*\.o(bj)?$")
_LIBRARY = re.compile(r"\.(a|lib|so[.\d]*|dylib|dll)$")


def units_as_run(project: CMakeCodeModel, steps: Sequence[NinjaStep]) -> Iterator[TranslationUnit]:
    """Yield each of the project's sources, with ninja's whole command in place of its flags.

    CMake's file API does not show that a project has changed its compiler or its compile rule.
    """
    by_file: defaultdict[str, list[NinjaStep]] = defaultdict(list)
    by_directory: dict[tuple[str, str], NinjaStep] = {}
    for step in steps:
        if step.output.endswith(OBJECT_SUFFIXES):
            by_file[file := os.path.normpath(project.directories[0] / step.file)].append(step)
            for directory in step.output.replace("\\", "/").split("/")[1:-1]:
                by_directory.setdefault((file, directory), step)

    @cache
    def by_flags(file: str, flags: str) -> NinjaStep | None:
        alike = (step for step in by_file[file] if flags in step.command)
        return next(chain(alike, by_file[file]), None)

    for target in project.targets.values():
        for unit in target.units:
            own = by_directory.get((file := str(unit.path), f"{target.name}.dir"))
            # With short directory names, an object's path does not name its target.
            run = own or by_flags(file, unit.flags)
            command = with_response_files(run.command, project.directories[0]) if run else ""
            yield replace(unit, flags=command, is_command=True) if run else unit


def with_response_files(command: str, build: Path) -> str:
    """Return the command with the flags of each @FILE in the place of its name."""

    def flags_in(named: re.Match[str]) -> str:
        with suppress(OSError):
            return " ".join((build / (named[1] or named[2])).read_text("utf-8", "replace").split())
        return named[0]

    return _RESPONSE_FILE.sub(flags_in, command)


def scripted_units(steps: Sequence[NinjaStep]) -> Iterator[TranslationUnit]:
    """Yield the device sources that are compiled through scripts, which hold the flags."""
    for language, backend in DEVICE_LANGUAGES.items():
        toolchain = backend_toolchain(backend.kind)
        for step in steps:
            if (flags := toolchain.flags_in_script(step.command)) is not None:
                path = Path(step.file)
                yield TranslationUnit(path=path, target=path.stem, language=language, flags=flags)


def custom_units(steps: Sequence[NinjaStep]) -> Iterator[TranslationUnit]:
    """Yield a unit for each step that makes no object file, such as one that compiles a shader."""
    for step in steps:
        if not step.output.endswith(OBJECT_SUFFIXES):
            path, made = Path(step.file), Path(step.output).name
            yield TranslationUnit(path=path, target=made, language="", flags=step.command)


@dataclass(frozen=True, kw_only=True)
class NestedBuild:
    """A build that the cell's build has started, as with ExternalProject."""

    config: str
    units: tuple[TranslationUnit, ...]
    libraries: frozenset[str]
    """These are the names of its library targets."""


def nested_builds(build: Path) -> Iterator[NestedBuild]:
    """Yield each build with ninja or make that lies below the top of a build tree."""
    for directory in (
        file.parent for file in build.rglob("CMakeCache.txt") if file.parent != build
    ):
        steps, config = ninja_steps(directory), ""
        with suppress(OSError):
            cache = (directory / "CMakeCache.txt").read_text("utf-8", "replace")
            config = "".join(re.findall(r"^CMAKE_BUILD_TYPE:\w+=(.*)", cache, re.MULTILINE))
        linked = (_OBJECT.search(step.file) for step in steps if _LIBRARY.search(step.output))
        libraries = frozenset(target[1] for target in linked if target)
        units = tuple(_nested_units(directory, steps))
        yield NestedBuild(config=config, units=units, libraries=libraries)


def _nested_units(directory: Path, steps: Sequence[NinjaStep]) -> Iterator[TranslationUnit]:
    """Yield a nested build's sources from ninja's steps alone, as it has no file API reply."""
    for step in steps:
        language = _LANGUAGES.get(step.file.rpartition(".")[2])
        if language and (target := _OBJECT.search(step.output)):
            yield TranslationUnit(
                path=directory / step.file,
                target=target[1],
                language=language,
                flags=with_response_files(step.command, directory),
                is_command=True,
            )
