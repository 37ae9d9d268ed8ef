"""Finds the targets that the tests need, and that a project leaves out of `all`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from harness.cmake.analysis.custom_targets import names_preparation
from harness.cmake.analysis.scan import CMakeProjectScan
from harness.cmake.cell_dir import CellDirectory
from harness.cmake.introspect import ninja_graph
from harness.cmake.introspect.check_targets import CheckTargets
from harness.cmake.introspect.declared_tests import declared_tests
from harness.cmake.introspect.fileapi import CMakeCodeModel, CMakeTarget
from harness.cmake.introspect.test_references import TargetReferences, TargetUses
from harness.cmake.introspect.vendored import OwnSourceFilter

_FRAMEWORK = re.compile(r"gtest|gmock|catch2|doctest|unit_test_framework", re.IGNORECASE)
_BY_NAME = re.compile(r'^[ \t]*add_test\(\S+ "(?:\./)?([^"\n]*)"', re.MULTILINE)
_BY_DISCOVERY = re.compile(r'^include\(".*/([^/\n]*)_include(?:-\w+)?\.cmake"', re.MULTILINE)
_AFTER_THE_NAME = re.compile(r"(?=(?:\[\d+\]|[-_]\w+)?$)")


class CTestScriptIndex:
    """The programs and words in a project's CTest scripts, which are read once for all targets."""

    def __init__(self, scripts: str) -> None:
        self.words = set(scripts.split('"')[:-1])
        """These are the texts between one double quote and the next."""
        self._by_ending: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for word in self.words:
            self._by_ending[_ending(word)].append(word)
        stems = _BY_DISCOVERY.findall(scripts)
        self._discovered = {s[: end.start()] for s in stems for end in _AFTER_THE_NAME.finditer(s)}
        self._names = {*_BY_NAME.findall(scripts), *self._discovered}

    def discovers(self, target: CMakeTarget) -> bool:
        """Say whether CTest's scripts will register the cases of this program."""
        return target.name in self._discovered

    def runs(self, path: Path, target: CMakeTarget) -> bool:
        """Say whether CTest's scripts run this program, directly or through test discovery."""
        text = path.as_posix()
        alike = self._by_ending.get(_ending(text), ())
        return target.name in self._names or any(word.endswith(text) for word in alike)


def _ending(path: str) -> tuple[str, ...]:
    return tuple(path.rsplit("/", 2)[-2:])


def tests_left_out_of_all(
    tree: CellDirectory,
    project: CMakeCodeModel,
    owner: OwnSourceFilter,
    scan: CMakeProjectScan,
    is_wanted: Callable[[str], bool | None],
) -> list[str]:
    """Return the targets that the tests need, and that building `all` would not make.

    `is_wanted` says whether the matrix's rules ask for the binary of a name, skip it, or neither.
    """
    targets = project.targets
    files = {target.artifact: target for target in targets.values() if target.artifact}
    in_all = {files[path].name for path in ninja_graph.needed_by_goals(tree, ["all"], files)}
    in_all = _with_dependencies(in_all, project)
    others = [target for target in targets.values() if target.name not in in_all]
    if not any(target.artifact for target in others) and "add_custom_target(" not in scan.text:
        return []
    scripts = CTestScriptIndex(ctest_scripts_text(project))

    def is_test_program(target: CMakeTarget) -> bool:
        is_run = target.artifact and scripts.runs(target.artifact, target)
        is_named = "test" in target.name.lower() and not names_preparation(target.name)
        has_framework = any(map(_FRAMEWORK.search, target.links))
        return target.type == "EXECUTABLE" and bool(is_run or is_named or has_framework)

    checks = CheckTargets(project, scan, is_test_program)
    prerequisites = checks.prerequisites() - in_all
    tests = declared_tests(project) if prerequisites or any(t.artifact for t in others) else []
    uses = TargetUses(tests, TargetReferences(others, tree.home, tree.build))
    needed = uses.used(is_wanted)
    unwanted = uses.used(lambda name: None, disabled=True) - needed
    needed |= prerequisites - unwanted
    unwanted |= _with_dependencies(uses.refused, project)
    for target in (target for target in others if target.type == "EXECUTABLE"):
        is_guess = target.name not in unwanted and looks_like_test_program(target, scripts, owner)
        if (wanted := is_wanted(target.name)) is False:
            needed -= {target.name} - uses.passed_on
        elif wanted or is_guess or scripts.discovers(target):
            needed.add(target.name)
    names = (target.name for target in others if target.name in needed)
    sound = [name for name in names if uses.refused.isdisjoint(_with_dependencies([name], project))]
    return sound + checks.generated_files(tree, ["all", *sound])


def _with_dependencies(names: Iterable[str], project: CMakeCodeModel) -> set[str]:
    found, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += project.targets[name].dependencies
    return found


def ctest_scripts_text(project: CMakeCodeModel) -> str:
    """Return the text of all the CTestTestfile.cmake files of a configured project."""
    texts = []
    for directory in project.directories:
        with suppress(OSError):
            texts.append((directory / "CTestTestfile.cmake").read_text(errors="replace"))
    return "\n".join(texts)


def looks_like_test_program(
    target: CMakeTarget, scripts: CTestScriptIndex, owner: OwnSourceFilter
) -> bool:
    """Say whether a target's names and libraries suggest a test program of the project's own.

    A target that a test builds by name does not count, since it is meant not to compile.
    """
    sources = [unit.path for unit in target.units if owner.owns(unit)]
    names = " ".join([target.name, *(owner.shortened(path) for path in sources)]).lower()
    return bool(
        sources
        and any(map(_FRAMEWORK.search, target.links))
        and "test" in names
        and not re.search("bench|fuzz", names)
        and target.name not in scripts.words
    )
