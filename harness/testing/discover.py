"""Finds a build's binaries, in CTest and beyond it, without starting any."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from harness.cmake.build import Built
from harness.cmake.fileapi import Configured, Target
from harness.testing import launchers
from harness.testing.binary import Binary
from harness.testing.ctest import Test
from harness.testing.frameworks import FRAMEWORKS
from harness.testing.frameworks.base import Linked
from harness.testing.properties import PROCESS_PROPERTIES

# They differ from case to case, and change nothing about how one runs.
_INCIDENTAL = ("DEF_SOURCE_LINE", "COST")


@dataclass(frozen=True)
class Discovery:
    binaries: list[Binary]
    notes: list[str]


def discover(tests: Sequence[Test], project: Configured, built: Built) -> Discovery:
    finder = _Finder(tests, project, built)
    binaries = list(finder.registered())
    notes = _hidden_from_ctest(project)
    knows_some = any(finder.frameworks[path].case_marks for path in finder.used_with_framework())
    for path, framework in finder.frameworks.items():
        target = finder.targets[path]
        if path in finder.uses:
            continue
        if any(map(framework.defines_cases, _with_libraries(target, project))):
            found = Binary(name=target.name, command=(str(path),), cwd=path.parent)
            found = replace(found, prefix=target.launcher, framework=framework)
            binaries.append(replace(found, left_out_of_ctest=knows_some))
        elif framework.case_marks:
            notes.append(f"{target.name} links a test framework but has no case, and was not run")
        else:
            notes.append(f"{target.name} is unknown to CTest, and was not run. Use add_test().")
    return Discovery(binaries, notes)


class _Finder:
    def __init__(self, tests: Sequence[Test], project: Configured, built: Built) -> None:
        self._tests = tests
        self._built = built
        self._top = project.folders[0]
        self.targets = project.executables()
        self.frameworks: dict[Path, Linked] = {}
        for path in (path for path in self.targets if path in built.fresh):
            if framework := next((f for f in FRAMEWORKS if f.is_linked(path)), None):
                self.frameworks[path] = framework
        self._program = cache(self._find_program)
        self._mentioned = [self._programs_in(test) for test in tests]
        self.uses = Counter(path for found in self._mentioned for path in set(found.values()))

    def used_with_framework(self) -> Iterable[Path]:
        return self.uses.keys() & self.frameworks.keys()

    def registered(self) -> Iterator[Binary]:
        """In CTest's order. Discovered cases that run alike are one binary."""
        wanted = {name for test in self._tests for name in test.properties.get("DEPENDS", ())}
        groups: dict[object, tuple[Binary, list[str], list[str]]] = {}
        seen: Counter[tuple[str, str]] = Counter()
        for number, (test, mentioned) in enumerate(zip(self._tests, self._mentioned, strict=True)):
            if not test.command or not self._built.fresh.issuperset(mentioned.values()):
                # After a failed build, the build's error says it better than a row per test.
                if not self._built.error:
                    groups[number] = replace(self._plain(test), command=()), [], [test.name]
                continue
            position = self._position(test, mentioned)
            if position is None or not (found := self._discovered(test, position, mentioned)):
                groups[number] = self._binary(test, position, mentioned), [], [test.name]
                continue
            name, case, command = found
            seen[name, case] += 1
            name = _numbered(name, seen[name, case])
            alike = [(e.name, e.value) for e in test.entries if e.name not in _INCIDENTAL]
            key: object = number if test.name in wanted else (name, command, repr(alike))
            if key not in groups:
                binary = self._binary(test, position, mentioned)
                if binary.whole:
                    key = number
                else:
                    binary = replace(binary, command=command[position:])
                groups[key] = replace(binary, name=name), [], []
            groups[key][1].append(case)
            groups[key][2].append(test.name)
        # CTest lets tests in different folders share a name. Results may not.
        names = Counter({binary.name for binary, cases, _ in groups.values() if cases})
        for binary, cases, tests in groups.values():
            names[binary.name] += not cases
            name = binary.name if cases else _numbered(binary.name, names[binary.name])
            yield replace(binary, name=name, cases=tuple(cases), ctest_names=tuple(tests))

    def _find_program(self, word: str) -> Path | None:
        path = Path(word).resolve()
        return path if path in self.targets else None

    def _programs_in(self, test: Test) -> dict[int, Path]:
        """The project's programs that a test runs, itself or through a wrapper, by position."""
        words = enumerate(word.rpartition("=")[2] for word in test.command)
        return {n: path for n, w in words if w.startswith("/") and (path := self._program(w))}

    def _position(self, test: Test, mentioned: dict[int, Path]) -> int | None:
        """Where a framework's binary is, if what stands before it hands arguments on."""
        for position, path in mentioned.items():
            if path in self.frameworks and test.command[position].startswith("/"):
                before, launcher = test.command[:position], self.targets[path].launcher
                # CTest makes the first word absolute.
                emulated = len(before) == len(launcher) and before[1:] == launcher[1:]
                by_mpi = launchers.is_mpi(before[:1]) and len(mentioned) == 1
                return position if not before or emulated or by_mpi else None
        return None

    def _discovered(
        self, test: Test, position: int, mentioned: dict[int, Path]
    ) -> tuple[str, str, tuple[str, ...]] | None:
        """The target's name, the case, and the command that is left without the case."""
        path = mentioned[position]
        if test.backtrace is not None:
            return None
        if not (found := self.frameworks[path].discovered(test.command[position + 1 :])):
            return None
        return self.targets[path].name, found[0], (*test.command[: position + 1], *found[1])

    def _plain(self, test: Test) -> Binary:
        properties = test.properties
        cwd = self._top / properties.get("WORKING_DIRECTORY", "")
        return Binary(name=test.name, command=test.command, cwd=cwd, properties=properties)

    def _binary(self, test: Test, position: int | None, mentioned: dict[int, Path]) -> Binary:
        binary = self._plain(test)
        if position is None:
            return binary
        path = mentioned[position]
        target = self.targets[path]
        own_name = self.uses[path] == 1 and position <= len(target.launcher)
        binary = replace(
            binary,
            name=target.name if own_name else test.name,
            prefix=test.command[:position],
            command=test.command[position:],
            framework=self.frameworks[path],
        )
        deciding = binary.deciding_properties
        # By identity, since a SKIP_RETURN_CODE of 0 equals False.
        given = (deciding.get(name) for name in PROCESS_PROPERTIES)
        return replace(binary, whole=any(v is not None and v is not False for v in given))


def _numbered(name: str, number: int) -> str:
    return f"{name} ({number})" if number > 1 else name


def _hidden_from_ctest(project: Configured) -> list[str]:
    """CTest starts at the top, and finds nothing if testing is enabled only further down."""
    top, *below = (folder / "CTestTestfile.cmake" for folder in project.folders)
    if top.exists():
        return []
    for file in below:
        if file.exists() and re.search(rb"^\s*(add_test|include)\(", file.read_bytes(), re.M):
            return [
                f"CTest cannot see the tests in {os.path.relpath(file.parent, top.parent)}/, so "
                "only gtest binaries ran. Call enable_testing() in the top CMakeLists.txt."
            ]
    return []


def _with_libraries(target: Target, project: Configured) -> Iterator[Path]:
    """A program and the project's shared libraries that it needs, where its cases may lie."""
    libraries = (project.targets[name] for name in target.dependencies)
    for part in [target, *(library for library in libraries if library.type == "SHARED_LIBRARY")]:
        if part.artifact:
            yield part.artifact
