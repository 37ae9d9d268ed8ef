"""Gives the exact line that a cell may lack, if it has no tests or they need an install."""

import json
import os
import shlex
from pathlib import Path

from harness.cmake import (
    builds_install_target,
    separate_test_projects,
    switches_hiding_tests,
    tests_use_install_prefix,
)
from harness.model.results import first_few
from harness.pipeline.cell_run import CellRun


def note_where_tests_may_be(run: CellRun) -> None:
    """Name the flag for each project of tests that was not built, and each option that is off."""
    assert run.built
    copy, build = run.built.tree.source, run.built.tree.build
    for place in (each.relative_to(copy) for each in separate_test_projects(copy)):
        if build / place not in run.built.project.directories:
            path = str(run.context.source / place).removeprefix(f"{Path.cwd()}{os.sep}")
            run.note(
                f"the tests in {place.as_posix()}/ are a CMake project of their own. "
                f"To run them, pass --source {shlex.quote(path)}"
            )
    if run.was_configured_here:
        cmake = run.configurator
        off = [n for n in switches_hiding_tests(cmake.scan) if n not in cmake.build_config.defines]
        if flags := [f"-D {name}=ON" for name in off]:
            run.note(f"the project has tests behind options that are off. Try {first_few(flags)}")


def note_missing_install(run: CellRun) -> None:
    """Give the line that installs the project, if its tests look for it in the install prefix."""
    if not run.was_configured_here or builds_install_target(run.configurator.build_config):
        return
    if tests_use_install_prefix(run.configurator.scan):
        targets = json.dumps([*(run.goals or ["all"]), "install"], ensure_ascii=False)
        run.note(
            "some tests look in the install prefix. To install the project in the cell before "
            f"they run, write targets = {targets} under [project]."
        )
