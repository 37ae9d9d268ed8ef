"""Finds the tests that a failed build has kept from running."""

import re
from pathlib import Path
from threading import Event

from harness.model.errors import RunStopped
from harness.testing.binary import InvalidTestRegistration
from harness.testing.build import BuildUnderTest
from harness.testing.ctest.tests import registered_tests

# CMake registers this in place of the cases of a program that it could not ask for them.
_PLACEHOLDER = re.compile(r"_NOT_BUILT(-\w+)?$")


def tests_without_program(build: BuildUnderTest, stop: Event) -> tuple[str, ...]:
    """Name CTest's tests whose program, or a program among their arguments, was not built."""
    try:
        tests = registered_tests(build.tree, build.project.config, build.built, stop)
    except (InvalidTestRegistration, RunStopped):
        return ()  # The programs that were not built are named in any case.
    executables, fresh = build.project.executables().items(), build.built.fresh
    unbuilt = {path: target.name for path, target in executables if path not in fresh}
    names = []
    for test in tests:
        paths = (Path(word.rpartition("=")[2]) for word in test.command)
        target = next(filter(None, map(unbuilt.get, paths)), None)
        if target and test.backtrace is None:
            names.append(target)  # Discovery has made a test of each of its cases.
        elif target or not test.command:
            names.append(_PLACEHOLDER.sub("", test.name))
    return tuple(dict.fromkeys(names))
