"""Finds what a target such as `check` builds before it runs the tests.

CMake's file API has a custom target's dependencies but not its commands, which come from the scan.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness.cmake.analysis import custom_targets
from harness.cmake.analysis.scan import CMakeCommandCall, CMakeProjectScan
from harness.cmake.cell_dir import CellDirectory
from harness.cmake.introspect.fileapi import CMakeCodeModel, CMakeTarget
from harness.cmake.introspect.ninja_graph import commands_for_goals, ninja_inputs

_CHECK_NAME = re.compile(
    r"(?i)((build|run|all|compile)[-_]?)?(check|(unit[-_]?)?tests?)([-_]?(all|build))?"
)
_RUNS_CTEST = re.compile(r"CMAKE_CTEST_COMMAND|(?<![\w.-])ctest(?![\w./-])")
_RUNS_TESTS = re.compile(
    rf"{_RUNS_CTEST.pattern}|--target (test|install)\b|--install\b"
    r"|(?i:(?<![a-z])(pytest|lit)(?![a-z])|-m unittest)"
)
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

    def generated_files(self, tree: CellDirectory, goals: Sequence[str]) -> list[str]:
        """Return the files that those which run CTest depend on, as goals to add to these.

        Only ninja can be asked for one file.
        """
        checks = [t for t in self._targets.values() if t.type == "UTILITY" and self._runs_ctest(t)]
        files: set[str] = set()
        for target in checks if (tree.build / "build.ninja").exists() else ():
            through_targets = [*goals, *target.dependencies]
            direct = ninja_inputs(tree, [target.name]) - ninja_inputs(tree, through_targets)
            # Ninja names what it makes relative to the build tree, and sources in full.
            made = {n for n in direct if not Path(n).is_absolute() and "CMakeFiles" not in n}
            made -= {*self._targets, "."}
            # Such a file waits for all of the target's dependencies, even one that runs tests.
            if made and not _commands_added(tree, goals, target.dependencies):
                files |= made
        return [
            file
            for file in sorted(files)
            if not any(map(self._runs_a_test, _commands_added(tree, goals, [file])))
        ]

    def _runs_a_test(self, command: str) -> bool:
        programs = (t.artifact for t in self._targets.values() if self._is_test_program(t))
        names = {Path(word.strip("\"'")).name for word in command.split()}
        return bool(_RUNS_CTEST.search(command)) or any(p and p.name in names for p in programs)

    def _runs_ctest(self, target: CMakeTarget) -> bool:
        calls = (call for call in self._declarations.get(target.name, ()) if not call.vendored)
        is_plain = not custom_targets.names_special_run(target.name)
        return is_plain and any(_RUNS_CTEST.search(call.text) for call in calls)

    def _is_check(self, target: CMakeTarget) -> bool:
        if target.type != "UTILITY" or not self._needed_by(target):
            return False
        calls = self._calls(target.name)
        if calls and all(call.vendored for call in calls):
            return False
        name = re.sub(rf"(?i)[-_.]?{re.escape(self._scan.name)}[-_.]?", "", target.name)
        return any(map(_CHECK_NAME.fullmatch, (target.name, name))) or self._runs_ctest(target)

    def _below(self, target: CMakeTarget) -> Iterator[str]:
        for name in (name for name in self._needed_by(target) if name not in self._seen):
            self._seen.add(name)
            needed = self._targets[name]
            if needed.type != "UTILITY" or self._only_prepares(needed):
                yield name
            elif not custom_targets.names_special_run(name):
                yield from self._below(needed)

    def _needed_by(self, target: CMakeTarget) -> list[str]:
        """Return a custom target's dependencies, and the targets that its commands build."""
        words = (
            w for each in self._commands(target) for w in custom_targets.targets_built_by(each)
        )
        return [*target.dependencies, *(word for word in words if word in self._targets)]

    def _only_prepares(self, target: CMakeTarget) -> bool:
        """Return whether a custom target is seen to do no more than make files for the tests."""
        if not self._calls(target.name) or _CHECK_NAME.fullmatch(target.name):
            return False
        commands = self._commands(target)
        needed = [self._targets[name] for name in target.dependencies]
        if not (commands and all(map(custom_targets.only_handles_files, commands))):
            runs_tests = any(_RUNS_TESTS.search(" ".join(command)) for command in commands)
            runs_tests |= any(map(self._is_test_program, needed))
            if runs_tests or custom_targets.names_other_job(target.name):
                return False
        return all(self._only_prepares(each) for each in needed if each.type == "UTILITY")

    def _commands(self, target: CMakeTarget) -> list[custom_targets.CustomCommand]:
        calls = self._calls(target.name)
        return [command for call in calls for command in custom_targets.commands_of(call)]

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


def _commands_added(tree: CellDirectory, goals: Sequence[str], more: Sequence[str]) -> set[str]:
    return commands_for_goals(tree, [*goals, *more]) - commands_for_goals(tree, goals)
