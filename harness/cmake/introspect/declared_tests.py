"""Reads the tests that a configured project declares, from CTest's scripts.

Before the build, CTest itself withholds the command of a test whose program is missing.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.cmake.analysis.parser import is_cmake_true, parse_cmake_commands
from harness.cmake.analysis.scan import is_foreign_project, is_vendored_path
from harness.cmake.introspect.fileapi import CMakeCodeModel
from harness.system.files import contains, text_if_readable

CTEST_SCRIPT = "CTestTestfile.cmake"
_DECLARES = re.compile(rb"^\s*(add_test|include)\(", re.MULTILINE)
_SOURCE_DIRECTORY = re.compile(r"^# Source directory: (.*)$", re.MULTILINE)
_ESCAPE = re.compile(r"\\(.)")


@dataclass(kw_only=True)
class DeclaredTest:
    """A test as CTest's scripts declare it, or a script's call that will discover tests."""

    name: str
    command: list[str]
    directory: Path
    properties: dict[str, str] = field(default_factory=dict)

    @property
    def cwd(self) -> Path:
        return self.directory / self.properties.get("WORKING_DIRECTORY", "")

    def is_set(self, name: str) -> bool:
        """Return whether a property that is a switch is on."""
        return is_cmake_true(self.properties.get(name, ""))


def ctest_roots(project: CMakeCodeModel) -> list[Path]:
    """Return the build directories in which CTest has to be started to find the project's tests.

    That is the top one, unless only subdirectories have called `enable_testing()`.
    """
    top = project.directories[0]
    if contains(top / CTEST_SCRIPT, [_DECLARES]):
        return [top]
    enabled = dict.fromkeys(each for each in project.directories if (each / CTEST_SCRIPT).exists())
    known = set(project.directories)
    roots: dict[Path, None] = {}
    for directory in (each for each in enabled if contains(each / CTEST_SCRIPT, [_DECLARES])):
        root = directory
        for parent in (each for each in directory.parents if each in known):
            if parent not in enabled:
                break
            root = parent
        if root == top:
            return [top]
        roots[root] = None
    return [root for root in roots if not _is_vendored(root, top)] or [top]


def _is_vendored(directory: Path, top: Path) -> bool:
    """Return whether a build directory belongs to another project, by its path or its owner."""
    if not directory.is_relative_to(top):
        return False
    below = directory.relative_to(top)
    if is_vendored_path(below, ""):
        return True
    if not (found := _SOURCE_DIRECTORY.search(text_if_readable(directory / CTEST_SCRIPT))):
        return False
    places = [Path(found[1]), *Path(found[1]).parents][: len(below.parts)]
    return any(is_foreign_project(place, places[-1].parent) for place in places)


def declared_tests(project: CMakeCodeModel) -> list[DeclaredTest]:
    """Return the tests that CTest will find for the project's configuration."""
    seen: set[Path] = set()
    scripts = (root / CTEST_SCRIPT for root in ctest_roots(project))
    return [test for each in scripts for test in _read(each, each.parent, project.config, seen)]


def _read(script: Path, directory: Path, config: str, seen: set[Path]) -> Iterator[DeclaredTest]:
    """Yield a script's tests. A test's properties are complete once the script has been read."""
    if script in seen:
        return
    seen.add(script)
    tests: dict[str, DeclaredTest] = {}
    applies = True
    for command, written in parse_cmake_commands(text_if_readable(script)):
        words = [_ESCAPE.sub(r"\1", word) for word in written]
        match [command, *words]:
            case ["if" | "elseif", "CTEST_CONFIGURATION_TYPE", "MATCHES", pattern]:
                with suppress(re.error):
                    applies = bool(re.search(pattern, config))
            case ["endif", *_]:
                applies = True
            case ["add_test", name, *rest] if applies:
                tests[name] = DeclaredTest(name=name, command=rest, directory=directory)
                yield tests[name]
            case ["set_tests_properties", *rest] if applies and "PROPERTIES" in rest:
                names, pairs = rest[: (at := rest.index("PROPERTIES"))], rest[at + 1 :]
                for test in filter(None, map(tests.get, names)):
                    test.properties.update(zip(pairs[::2], pairs[1::2], strict=False))
            case ["subdirs", name]:
                yield from _read(directory / name / CTEST_SCRIPT, directory / name, config, seen)
            # Discovery writes the files with such names during the build.
            case ["include", name] if not re.search(r"_tests(-\w+)?\.cmake$", name):
                name = name.replace("${CTEST_CONFIGURATION_TYPE}", config)
                yield from _read(directory / name, directory, config, seen)
            case [_, "TEST_EXECUTABLE", *rest]:
                yield DeclaredTest(name="", command=rest, directory=directory)
