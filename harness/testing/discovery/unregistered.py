"""Decides what becomes of the programs that CTest does not know."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from harness.cmake import CMakeTarget, script_named_by
from harness.matrix import names_program_to_run
from harness.system.files import contains
from harness.testing.binary import Binary
from harness.testing.context import BuildUnderTest
from harness.testing.ctest.tests import RegisteredTest
from harness.testing.frameworks.base import CppTestFramework
from harness.testing.gpus.benchmarks import names_benchmark

_TEST_NAME = re.compile(r"(?i)test|check|spec|unit|suite")
_SOURCE = re.compile(r"\.([ch](c|h|pp|xx|u)?|cmake)$|^CMakeLists\.txt$")
_VARIABLES = ("ENVIRONMENT", "ENVIRONMENT_MODIFICATION")


@dataclass(eq=False)
class ExecutableTarget:
    """An executable target, and the test framework that it links."""

    target: CMakeTarget
    fresh: bool
    framework: CppTestFramework | None
    has_cases: bool
    uses: int = 0
    """So many of CTest's tests run it, directly or through a wrapper."""


def unregistered_binaries(
    executables: Mapping[Path, ExecutableTarget],
    tests: Sequence[RegisteredTest],
    build: BuildUnderTest,
) -> tuple[list[Binary], list[str]]:
    """Return the test programs that CTest omits and those that a rule names, and notes."""
    others = {path: each for path, each in executables.items() if not each.uses}
    wrapped = set(_wrapped([path for path, each in others.items() if each.framework], tests))
    loose = [path for path, each in others.items() if each.framework and path not in wrapped]
    reached = wrapped.union(_named_in_scripts(loose, tests, build))
    known = {each.framework for path, each in executables.items() if each.uses or path in reached}
    is_embedded = cache(partial(_is_embedded, build.tree.source))
    binaries, notes = [], []
    for path, each in others.items():
        name, framework = each.target.name, each.framework
        is_test = framework and (each.has_cases or not framework.case_marks)
        found = Binary(
            name=name,
            command=(str(path),) if each.fresh else (),
            cwd=path.parent,
            prefix=each.target.launcher,
            framework=framework,
            has_cases=each.has_cases,
        )
        if names_program_to_run(build.rules, build.facts, name):
            # After a failed build, the build's error says why the program is missing.
            binaries += [found] if each.fresh or not build.built.error else []
        elif not framework or path in wrapped:
            continue
        elif not is_test:
            notes.append(f"{name} links a test framework but has no case, so it was not run")
        elif each.has_cases:
            binaries.append(replace(found, left_out_of_ctest=framework in known))
        else:
            # Nothing shows that such a program has cases, so it is the last resort.
            place = "/".join(path.parts[len(build.tree.build.parts) :])
            is_doubtful = not _TEST_NAME.search(f"{name} {place}") and is_embedded(framework)
            is_left_out = bool(tests) or is_doubtful or names_benchmark(name)
            binaries.append(
                replace(found, left_out_of_ctest=is_left_out, may_be_no_test=is_doubtful)
            )
    return binaries, notes


def _is_embedded(source: Path, framework: CppTestFramework) -> bool:
    """Return whether the project calls the framework from a main() of its own anywhere."""
    if not framework.embedding:
        return False
    files = (file for file in source.rglob("*") if _SOURCE.search(file.name) and file.is_file())
    return any(contains(file, [framework.embedding]) for file in files)


def _wrapped(programs: Sequence[Path], tests: Sequence[RegisteredTest]) -> Iterator[Path]:
    """Yield the programs that a test names inside a shell command or a variable."""
    if not programs:
        return
    words = {word for test in tests for word in test.command[1:]}
    words.update(v for t in tests for e in t.entries if e.name in _VARIABLES for v in e.value)
    text = "\n".join(words)
    for path in programs:
        if re.search(
            rf"({re.escape(path.as_posix())}|\./{re.escape(path.name)})(?![\w./+-])", text
        ):
            yield path


def _named_in_scripts(
    programs: Sequence[Path], tests: Sequence[RegisteredTest], build: BuildUnderTest
) -> Iterator[Path]:
    """Yield the programs that a test's script names, and so may run in a way of its own."""
    declared = (test for test in tests if programs and test.backtrace is not None)
    places = {
        (word, build.tree.build / test.properties.get("WORKING_DIRECTORY", ""))
        for test in declared
        for word in test.command
    }
    text = "\n".join(script_named_by(word, cwd, build.tree.home) for word, cwd in places)
    words = set(re.findall(r"[\w.+-]+", text))
    return (path for path in programs if path.name in words)
