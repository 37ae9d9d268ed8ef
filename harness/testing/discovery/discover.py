"""Finds a build's binaries, whether or not CTest knows them, without starting any."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from threading import Event

from msgspec import msgpack

from harness.cmake import CMakeCodeModel, CMakeTarget, build_tool_path
from harness.model.errors import RunStopped
from harness.model.results import first_few
from harness.system.files import relative
from harness.testing.binary import Binary, InvalidTestRegistration
from harness.testing.context import BuildUnderTest
from harness.testing.ctest.properties import PROCESS_PROPERTIES, invalid_patterns
from harness.testing.ctest.tests import RegisteredTest, registered_tests
from harness.testing.discovery.unregistered import ExecutableTarget, unregistered_binaries
from harness.testing.frameworks import FRAMEWORKS
from harness.testing.frameworks.base import CppTestFramework
from harness.testing.process import wrappers

_ABSOLUTE = re.compile(r"([A-Za-z]:)?[\\/]" if os.sep == "\\" else "/")
# These properties differ from case to case, and change nothing about how a case runs.
_INCIDENTAL = ("DEF_SOURCE_LINE", "COST")
_SCHEDULING = {"DEPENDS", "DISABLED", "LABELS", "PROCESSORS", "RESOURCE_LOCK", "RUN_SERIAL"}
_SCHEDULING |= {"FIXTURES_SETUP", "FIXTURES_REQUIRED", "FIXTURES_CLEANUP", "TIMEOUT"}
# CMake registers this in place of the cases of a program that it could not ask for them.
_PLACEHOLDER = re.compile(r"_NOT_BUILT(-\w+)?$")
_Mentions = Mapping[int, ExecutableTarget]
"""These are the project's programs in the command of a test, by their positions."""


@dataclass(frozen=True)
class _TestBinaryInvocation:
    """A CTest test's call of a framework's binary, to which the harness can add arguments."""

    executable: ExecutableTarget
    framework: CppTestFramework
    position: int


def discover_binaries(
    tests: Sequence[RegisteredTest], build: BuildUnderTest, *, keep_order: bool
) -> tuple[list[Binary], list[str]]:
    """Return CTest's tests and the test programs that CTest omits, and notes for the user.

    With `keep_order`, a discovered case is grouped only with those next to it in CTest's order.
    """
    project, built = build.project, build.built
    executables = {}
    for path, target in project.executables().items():
        fresh = path in built.fresh
        framework = next((f for f in FRAMEWORKS if fresh and f.is_linked(path)), None)
        files = _with_libraries(target, project)
        has_cases = bool(framework and any(map(framework.defines_cases, files)))
        executables[path] = ExecutableTarget(target, fresh, framework, has_cases)
    mentions = [each for each in _mentions(tests, executables) if not each[0].is_left_out]
    binaries = _registered(mentions, build, keep_order)
    others, notes = unregistered_binaries(executables, tests, build)
    notes = [*_notes_on_roots(tests, project), *_invalid_pattern_notes(binaries), *notes]
    return list(named_apart([*binaries, *others])), notes


def _mentions(
    tests: Iterable[RegisteredTest], executables: Mapping[Path, ExecutableTarget]
) -> Iterator[tuple[RegisteredTest, _Mentions]]:
    """Yield each test with the programs that it mentions, and count their uses."""
    find = cache(lambda word: executables.get(Path(word).resolve()))
    for test in tests:
        words = enumerate(word.rpartition("=")[2] for word in test.command)
        mentioned = {n: each for n, word in words if _ABSOLUTE.match(word) and (each := find(word))}
        for each in set(mentioned.values()):
            each.uses += 1
        yield test, mentioned


def _call_in(test: RegisteredTest, mentioned: _Mentions) -> _TestBinaryInvocation | None:
    """Return how the test calls a framework's binary, unless an unknown program wraps it."""
    for position, each in mentioned.items():
        if each.framework and _ABSOLUTE.match(test.command[position]):
            before, launcher = test.command[:position], each.target.launcher
            # CTest makes the first word absolute.
            emulated = len(before) == len(launcher) and before[1:] == launcher[1:]
            if not before or emulated or (wrappers.is_mpi(before[:1]) and len(mentioned) == 1):
                return _TestBinaryInvocation(each, each.framework, position)
    return None


def _registered(
    tests: list[tuple[RegisteredTest, _Mentions]], build: BuildUnderTest, keep_order: bool
) -> list[Binary]:
    """Return the binaries of CTest's tests, in order. Cases that start alike form one binary."""
    awaited = {n for test, _ in tests for e in test.entries if e.name == "DEPENDS" for n in e.value}
    groups: dict[object, tuple[Binary, dict[str, str]]] = {}
    seen: Counter[tuple[str, str]] = Counter()
    project, build_error = build.project, build.built.error
    first = 0
    previous: tuple[object, ...] = ()
    for number, (test, mentioned) in enumerate(tests):
        call = _call_in(test, mentioned)
        if not test.command or not all(each.fresh for each in mentioned.values()):
            # After a failed build, the build's error says it better than a row per test.
            if not build_error:
                groups[number] = _without_program(test, project), {}
        elif call and (found := _discovered(test, call)):
            case, command = found
            name = call.executable.target.name
            seen[name, case] += 1
            name = _numbered(name, seen[name, case])
            alike = msgpack.encode([e for e in test.entries if e.name not in _INCIDENTAL])
            if keep_order and previous != (number - 1, name, command, alike):
                first = number
            previous = (number, name, command, alike) if test.name not in awaited else ()
            key: object = number if test.name in awaited else (first, name, command, alike)
            if key not in groups:
                binary = replace(_binary(test, call, project), name=name)
                key = number if binary.whole else key
                shared = binary.command if binary.whole else command[call.position :]
                groups[key] = replace(binary, command=shared), {}
            groups[key][1][case] = test.name
        else:
            groups[number] = _binary(test, call, project), {}
    return [
        replace(binary, cases=tuple(cases), ctest_names=tuple(cases.values())) if cases else binary
        for binary, cases in groups.values()
    ]


def _discovered(
    test: RegisteredTest, call: _TestBinaryInvocation
) -> tuple[str, tuple[str, ...]] | None:
    """Return the case that discovery made this test for, and the command without that case."""
    head, arguments = test.command[: call.position + 1], test.command[call.position + 1 :]
    found = call.framework.discovered(arguments) if test.backtrace is None else None
    return (found[0], (*head, *found[1])) if found else None


def binary_as_registered(test: RegisteredTest, project: CMakeCodeModel) -> Binary:
    """Return the binary of a test, without regard to any framework."""
    return _binary(test, None, project)


def _binary(
    test: RegisteredTest, call: _TestBinaryInvocation | None, project: CMakeCodeModel
) -> Binary:
    properties = test.properties
    # CTest sets these for every test.
    from_ctest = ["CTEST_INTERACTIVE_DEBUG_MODE=1", f"CMAKE_CONFIG_TYPE={project.config}"]
    properties["ENVIRONMENT"] = [*from_ctest, *properties.get("ENVIRONMENT", ())]
    if properties.get("TIMEOUT", 0) < 0:
        del properties["TIMEOUT"]
    binary = Binary(
        name=test.name,
        command=test.command,
        cwd=project.directories[0] / properties.get("WORKING_DIRECTORY", ""),
        ctest_names=(test.name,),
        properties=properties,
    )
    if not call:
        return binary
    target = call.executable.target
    own_name = call.executable.uses == 1 and call.position <= len(target.launcher)
    binary = replace(
        binary,
        name=target.name if own_name else test.name,
        prefix=test.command[: call.position],
        command=test.command[call.position :],
        framework=call.framework,
        has_cases=call.executable.has_cases,
    )
    # By identity, since a SKIP_RETURN_CODE of 0 equals False.
    given = map(binary.deciding_properties.get, PROCESS_PROPERTIES)
    return replace(binary, whole=any(value is not None and value is not False for value in given))


def _without_program(test: RegisteredTest, project: CMakeCodeModel) -> Binary:
    """Return the binary of a test whose program is missing, so that CTest withholds its command.

    An earlier test may still build the program. A test that depends on one is run through CTest.
    """
    binary = replace(_binary(test, None, project), command=())
    if test.command or not (binary.listed("DEPENDS") or binary.listed("FIXTURES_REQUIRED")):
        return binary
    exactly = "^" + re.sub(r"(\W)", r"\\\1", test.name) + "$"
    command = (
        *(str(build_tool_path("ctest")), "-C", project.config, "-R", exactly),
        *("--fixture-exclude-any", ".*", "--output-on-failure", "--no-tests=error"),
    )
    kept = {name: v for name, v in binary.properties.items() if name in _SCHEDULING}
    # Only CTest's own last line counts, since a test that fails may print anything.
    skipped = {"SKIP_REGULAR_EXPRESSION": ["\\(Skipped\\)\n$"], "ENVIRONMENT": ["NO_COLOR=1"]}
    binary = replace(binary, command=command, cwd=project.directories[0] / test.root)
    return replace(binary, properties=kept | skipped, runs_through_ctest=True)


def named_apart(binaries: Sequence[Binary]) -> Iterator[Binary]:
    """Yield the binaries with unique names, since CTest lets tests in two directories share one."""
    seen = Counter({binary.name for binary in binaries if binary.cases})
    for binary in binaries:
        if not binary.cases:
            seen[binary.name] += 1
            binary = replace(binary, name=_numbered(binary.name, seen[binary.name]))
        yield binary


def _numbered(name: str, number: int) -> str:
    return f"{name} ({number})" if number > 1 else name


def _notes_on_roots(tests: Sequence[RegisteredTest], project: CMakeCodeModel) -> Iterator[str]:
    """Yield a note if testing is enabled only in subdirectories, where plain CTest finds none."""
    top = project.directories[0]
    if roots := [f"{relative(Path(r), top)}/" for r in dict.fromkeys(t.root for t in tests) if r]:
        yield f"testing is enabled only in {first_few(roots)}, so the tests were taken from there"


def _invalid_pattern_notes(binaries: Sequence[Binary]) -> Iterator[str]:
    invalid = {pattern: binary.name for binary in binaries for pattern in invalid_patterns(binary)}
    for pattern, name in invalid.items():
        yield f"CMake cannot compile the pattern {pattern} of {name}, so it matches nothing"


def _with_libraries(target: CMakeTarget, project: CMakeCodeModel) -> Iterator[Path]:
    """Yield the program and the project's shared libraries that it needs, which may hold cases."""
    libraries = (project.targets[name] for name in target.dependencies)
    shared = (library for library in libraries if library.type == "SHARED_LIBRARY")
    return (each.artifact for each in [target, *shared] if each.artifact)


def tests_without_program(build: BuildUnderTest, stop: Event) -> tuple[str, ...]:
    """Name CTest's tests whose program, or a program among their arguments, was not built."""
    try:
        tests = registered_tests(build.tree, build.project, build.built, stop, build.test_preset)
    except (InvalidTestRegistration, RunStopped):
        return ()  # The programs that were not built are named in any case.
    executables, fresh = build.project.executables().items(), build.built.fresh
    unbuilt = {path: target.name for path, target in executables if path not in fresh}
    names = []
    for test in (test for test in tests if not test.is_left_out):
        paths = (Path(word.rpartition("=")[2]) for word in test.command)
        target = next(filter(None, map(unbuilt.get, paths)), None)
        if target and test.backtrace is None:
            names.append(target)  # Discovery has made a test of each of its cases.
        elif target or not test.command:
            names.append(_PLACEHOLDER.sub("", test.name))
    return tuple(dict.fromkeys(names))
