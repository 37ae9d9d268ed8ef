"""Registers with CTest, for exported presets, the gtest programs that it would not run."""

from collections.abc import Sequence

from harness.cmake import graph
from harness.cmake.fileapi import Configured
from harness.cmake.left_out import is_registered, looks_like_one, registrations
from harness.cmake.preparation import Preparation
from harness.cmake.tree import CMAKE_SCRIPTS
from harness.matrix.rules import CaseRules
from harness.model.matrix import Matrix
from harness.toolchains.parts import Part

_SCRIPT = CMAKE_SCRIPTS / "register_tests.cmake"


def registration(
    matrix: Matrix, cell: Preparation, project: Configured, goals: Sequence[str]
) -> Part:
    """Return the settings that register the project's gtest programs with CTest.

    They are empty if CTest has any such program, since the project then means to leave the others
    out.
    """
    scripts, programs = registrations(project), project.executables().items()
    gtests = {path: t for path, t in programs if any("gtest" in link for link in t.links)}
    if any(is_registered(path, target, scripts) for path, target in gtests.items()):
        return Part()
    built = graph.files_for(cell.tree, goals) if gtests else set()
    names = sorted(
        target.name
        for path, target in gtests.items()
        if path in built and looks_like_one(target, scripts, cell.owner)
    )
    if not names:
        return Part()
    rules = {name: CaseRules(matrix.tests, cell.recipe.facts, name).common for name in names}
    launchers = {f"HARNESS_LAUNCHER_{n}": ";".join(w) for n in names if (w := rules[n].launcher)}
    return Part(defines={"HARNESS_TESTS": ";".join(names), **launchers}, scripts=(_SCRIPT,))
