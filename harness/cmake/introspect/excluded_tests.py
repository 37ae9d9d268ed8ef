"""Finds the test programs that a project leaves out of `all`."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from harness.cmake.cell_dir import CellDirectory
from harness.cmake.introspect import ninja_graph
from harness.cmake.introspect.fileapi import CMakeCodeModel, CMakeTarget
from harness.cmake.introspect.vendored import OwnSourceFilter

_FRAMEWORK = re.compile(r"gtest|gmock|catch2|doctest", re.IGNORECASE)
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
        discovered = (s[: end.start()] for s in stems for end in _AFTER_THE_NAME.finditer(s))
        self._names = {*_BY_NAME.findall(scripts), *discovered}

    def runs(self, path: Path, target: CMakeTarget) -> bool:
        """Say whether CTest's scripts run this program, directly or through test discovery."""
        text = path.as_posix()
        alike = self._by_ending.get(_ending(text), ())
        return target.name in self._names or any(word.endswith(text) for word in alike)


def _ending(path: str) -> tuple[str, ...]:
    return tuple(path.rsplit("/", 2)[-2:])


def tests_left_out_of_all(
    tree: CellDirectory, project: CMakeCodeModel, owner: OwnSourceFilter
) -> list[str]:
    """Return the names of the test programs that building `all` would not make."""
    in_all = ninja_graph.needed_by_goals(tree, ["all"], programs := project.executables())
    others = {path: t for path, t in programs.items() if path not in in_all}
    scripts = CTestScriptIndex(ctest_scripts_text(project) if others else "")
    return [
        target.name
        for path, target in others.items()
        if scripts.runs(path, target) or looks_like_test_program(target, scripts, owner)
    ]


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
