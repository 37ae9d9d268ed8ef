"""Gives the exact line that a cell may lack, if it has no tests or they need an install."""

import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from harness.cmake import (
    builds_install_target,
    configured_install_prefix,
    needs_installed_parent,
    separate_test_projects,
    switches_hiding_tests,
    tests_use_install_prefix,
)
from harness.model.results import first_few
from harness.pipeline.cell_run import CellRun
from harness.testing import RegisteredTest


def note_where_tests_may_be(run: CellRun, tests: Sequence[RegisteredTest]) -> None:
    """Name the flag for each project of tests that the cell leaves out.

    If CTest has no tests, also name the options that may hide some.
    """
    assert run.built
    copy, build = run.built.tree.source, run.built.tree.build
    consumers = (run.settings.settings.checks.consumers or ()) if run.was_configured_here else ()
    for project in separate_test_projects(copy):
        place = project.relative_to(copy)
        # Where there are tests, a project that is further down is likely to be their material.
        words = (word for test in tests for word in test.command)
        is_used = tests and (place.parts[1:] or any(project.as_posix() in word for word in words))
        is_used = is_used or place.as_posix() in consumers
        if not is_used and build / place not in run.built.project.directories:
            path = str(run.context.source / place).removeprefix(f"{Path.cwd()}{os.sep}")
            text = f"the tests in {place.as_posix()}/ are a CMake project of their own. "
            text += f"To run them, pass --source {shlex.quote(path)}"
            if needs_installed_parent(project, copy):
                text += " -D CMAKE_PREFIX_PATH=PREFIX, where PREFIX has this project installed"
            run.note(text)
    if run.was_configured_here and not tests:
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
        tree = run.configurator.tree
        prefix = configured_install_prefix(tree.build)
        place = "the cell" if Path(prefix).is_relative_to(tree.home) else prefix
        run.note(
            f"some tests look in the install prefix. To install the project in {place} before "
            f"they run, write targets = {targets} under [project]."
        )
