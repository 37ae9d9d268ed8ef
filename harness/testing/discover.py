"""Finds a build's binaries, in CTest and beyond it, without starting any."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.cmake.build import Built
from harness.cmake.fileapi import Configured, Target
from harness.testing import ctest
from harness.testing.binary import Binary, Framework
from harness.testing.gtest import GoogleTest

FRAMEWORKS: tuple[Framework, ...] = (GoogleTest(),)


@dataclass(frozen=True)
class Discovery:
    binaries: list[Binary]
    notes: list[str]


def discover(registered: Sequence[Binary], project: Configured, built: Built) -> Discovery:
    targets = project.executables()
    frameworks = {
        path: framework
        for path in targets
        for framework in FRAMEWORKS
        if path in built.fresh and framework.is_linked(path)
    }
    mentioned = [_programs_in(test, targets) for test in registered]
    uses = Counter(path for paths in mentioned for path in paths)
    binaries = []
    for test, paths in zip(registered, mentioned, strict=True):
        if not test.command or not built.fresh.issuperset(paths):
            # After a failed build, the build's error says it better than a row per test.
            binaries += [] if built.error else [replace(test, command=())]
        elif (path := Path(test.command[0]).resolve()) in frameworks:
            binaries.append(_as_framework(test, frameworks[path], targets[path], uses[path]))
        else:
            binaries.append(test)

    knows_some = any(path in frameworks for path in uses)
    notes = _hidden_from_ctest(project)
    for path, framework in frameworks.items():
        target = targets[path]
        if path in uses:
            continue
        if any(map(framework.defines_cases, _with_libraries(target, project))):
            found = Binary(name=target.name, command=(str(path),), cwd=path.parent)
            binaries.append(replace(found, framework=framework, left_out_of_ctest=knows_some))
        else:
            notes.append(f"{target.name} links a test framework but has no case, and was not run")
    return Discovery(list(_named_apart(binaries)), notes)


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


def _programs_in(test: Binary, programs: Collection[Path]) -> set[Path]:
    """The project's programs that a test runs, itself or through a wrapper."""
    words = (word.rpartition("=")[2] for word in test.command)
    return {path for w in words if w.startswith("/") and (path := Path(w).resolve()) in programs}


def _as_framework(test: Binary, framework: Framework, target: Target, uses: int) -> Binary:
    case = framework.discovered_case(test.command[1:])
    name = target.name if case or uses == 1 else test.name
    deciding = test.without_skips_of(framework).properties
    whole = any(deciding.get(key) not in (None, [], False) for key in ctest.VERDICT_PROPERTIES)
    return replace(test, name=name, case=case, framework=framework, whole=whole)


def _with_libraries(target: Target, project: Configured) -> Iterator[Path]:
    """A program and the project's shared libraries that it needs, where its cases may lie."""
    libraries = (project.targets[name] for name in target.dependencies)
    for part in [target, *(library for library in libraries if library.type == "SHARED_LIBRARY")]:
        if part.artifact:
            yield part.artifact


def _named_apart(binaries: Sequence[Binary]) -> Iterator[Binary]:
    """CTest lets tests in different folders share a name. Results may not."""
    seen: Counter[tuple[str, str | None]] = Counter()
    for binary in binaries:
        seen[binary.name, binary.case] += 1
        number = seen[binary.name, binary.case]
        yield replace(binary, name=f"{binary.name} ({number})") if number > 1 else binary
