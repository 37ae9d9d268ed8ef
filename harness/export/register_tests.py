"""Registers with CTest, for exported presets, the gtest programs that it would not run."""

from collections.abc import Sequence

from harness.cmake import (
    CMAKE_SCRIPTS,
    CellConfigurator,
    CMakeCodeModel,
    ctest_scripts_text,
    is_registered,
    looks_like_test_program,
    ninja_input_paths,
)
from harness.matrix import CaseRules
from harness.model.matrix import Matrix
from harness.toolchains import BuildSettings

_SCRIPT = CMAKE_SCRIPTS / "register_tests.cmake"


def test_registration_settings(
    matrix: Matrix, cell: CellConfigurator, project: CMakeCodeModel, goals: Sequence[str]
) -> BuildSettings:
    """Return the settings that register the project's gtest programs with CTest.

    They are empty if CTest has any such program, since the project then means to leave the others
    out.
    """
    scripts, programs = ctest_scripts_text(project), project.executables().items()
    gtests = {path: t for path, t in programs if any("gtest" in link for link in t.links)}
    if any(is_registered(path, target, scripts) for path, target in gtests.items()):
        return BuildSettings()
    built = ninja_input_paths(cell.tree, goals) if gtests else set()
    names = sorted(
        target.name
        for path, target in gtests.items()
        if path in built and looks_like_test_program(target, scripts, cell.owner)
    )
    if not names:
        return BuildSettings()
    rules = {name: CaseRules(matrix.tests, cell.build_config.facts, name).common for name in names}
    launchers = {f"HARNESS_LAUNCHER_{n}": ";".join(w) for n in names if (w := rules[n].launcher)}
    return BuildSettings(
        defines={"HARNESS_TESTS": ";".join(names), **launchers}, scripts=(_SCRIPT,)
    )
