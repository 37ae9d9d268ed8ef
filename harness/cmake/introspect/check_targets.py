"""Finds what a target such as `check` builds before it runs the tests.

CMake's file API has a custom target's dependencies but not its commands, which come from the scan.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from harness.cmake.analysis.scan import CMakeCommandCall, CMakeProjectScan
from harness.cmake.introspect.fileapi import CMakeCodeModel, CMakeTarget

_CHECK_NAME = re.compile(
    r"(?i)((build|run|all|compile)[-_]?)?(check|(unit[-_]?)?tests?)([-_]?(all|build))?"
)
_RUNS_CTEST = re.compile(r"CMAKE_CTEST_COMMAND|(?<![\w.-])ctest(?![\w./-])")
_RUNS_TESTS = re.compile(rf"{_RUNS_CTEST.pattern}|(?i:pytest|\blit\b|unittest|--target test\b)")
_OTHER_JOB = re.compile(
    r"(?i)(?<![a-z])(run|check|docs?)(?![a-z])"
    r"|lint|format|tidy|cppcheck|doxygen|cover|valgrind|memcheck|bench|fuzz|install"
)
_SPECIAL_RUN = re.compile(r"(?i)cov|valgrind|memcheck|bench|perf|fuzz")
_VARIABLE = re.compile(r"\$\{.*\}")


class CheckTargets:
    """The custom targets with which a project builds its tests, or builds and runs them."""

    def __init__(
        self,
        project: CMakeCodeModel,
        scan: CMakeProjectScan,
        is_test_program: Callable[[CMakeTarget], bool],
    ) -> None:
        self._targets, self._scan, self._is_test_program = project.targets, scan, is_test_program
        self._declarations: defaultdict[str, list[CMakeCommandCall]] = defaultdict(list)
        for call in scan.calls:
            if call.name == "add_custom_target":
                self._declarations[call.first].append(call)
            elif call.name == "add_custom_command" and call.first == "TARGET":
                self._declarations["".join(call.arguments[1:2])].append(call)
        self._seen: set[str] = set()

    def prerequisites(self) -> set[str]:
        """Return the targets that they depend on, without any that would run a test."""
        checks = (target for target in self._targets.values() if self._is_check(target))
        return {name for target in checks for name in self._below(target)}

    def _is_check(self, target: CMakeTarget) -> bool:
        if target.type != "UTILITY" or not target.dependencies:
            return False
        calls = self._calls(target.name)
        if calls and all(call.vendored for call in calls):
            return False
        name = re.sub(rf"(?i)[-_.]?{re.escape(self._scan.name)}[-_.]?", "", target.name)
        if _CHECK_NAME.fullmatch(target.name) or _CHECK_NAME.fullmatch(name):
            return True
        own = self._declarations.get(target.name, ())
        return any(_RUNS_CTEST.search(c.text) for c in own) and not _SPECIAL_RUN.search(target.name)

    def _below(self, target: CMakeTarget) -> Iterator[str]:
        for name in (name for name in target.dependencies if name not in self._seen):
            self._seen.add(name)
            needed = self._targets[name]
            if needed.type != "UTILITY" or self._only_prepares(needed):
                yield name
            elif not _SPECIAL_RUN.search(name):
                yield from self._below(needed)

    def _only_prepares(self, target: CMakeTarget) -> bool:
        """Return whether a custom target is seen to do no more than make files for the tests."""
        calls = self._calls(target.name)
        if not calls or _OTHER_JOB.search(target.name) or _CHECK_NAME.fullmatch(target.name):
            return False
        if any(_RUNS_TESTS.search(call.text) for call in calls):
            return False
        return all(
            self._only_prepares(each) if each.type == "UTILITY" else not self._is_test_program(each)
            for each in map(self._targets.__getitem__, target.dependencies)
        )

    def _calls(self, name: str) -> list[CMakeCommandCall]:
        """Return the commands that declare a target, or that may, if their name has a variable."""
        if name in self._declarations:
            return self._declarations[name]
        return [
            call
            for written, calls in self._declarations.items()
            if "${" in written and re.fullmatch(_as_pattern(written), name)
            for call in calls
            if call.name == "add_custom_target"
        ]


def _as_pattern(written: str) -> str:
    return ".*".join(map(re.escape, _VARIABLE.split(written)))
