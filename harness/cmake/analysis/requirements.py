"""Works out what a project needs of its host, for planning: packages, libraries and presets."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from harness.cmake.analysis.includes import outside_headers
from harness.cmake.analysis.presets import read_preset
from harness.cmake.analysis.scan import CMakeProjectScan
from harness.model.matrix import DeclaredDependency, InferredSetting, Matrix, ProjectRequirements
from harness.toolchains import PYTHON_PACKAGES, PlanningHost, backend_toolchain, find_python_package


def with_project_requirements(matrix: Matrix, scan: CMakeProjectScan, host: PlanningHost) -> Matrix:
    """Return the matrix with the project's inferred Python, dependencies and presets added."""
    project, found = matrix.project, []
    program, packages = _python_packages(matrix, scan, host)
    if packages and not project.python:
        reason = "it is the first Python on PATH, and has the packages that the project looks for"
        found.append(InferredSetting(key="python", value=str(program), reason=reason))
        project = replace(project, python=program)
    for name in packages:
        reason = "the project looks for this package, and it is installed in the project's Python"
        found.append(InferredSetting(key=f"dependencies.{name}.python", value=name, reason=reason))
    added = (DeclaredDependency(name=name, python=name) for name in packages)
    dependencies = (*matrix.dependencies, *added)
    headers = cache(partial(_headers, scan, project.python, dependencies, host))
    for kind in dict.fromkeys(cell.backend_kind for cell in matrix.cells):
        inferred = backend_toolchain(kind).infer(project, scan.text, headers)
        keys: dict[str, Any] = {each.key: each.value for each in inferred}
        found, project = found + inferred, replace(project, **keys)
    presets = {rule.preset for rule in matrix.overrides if rule.preset}
    needs = ProjectRequirements(
        googletest=_googletest(scan),
        presets={name: read_preset(project.source, name) for name in presets},
        inferred=tuple(found),
        cmake_text=scan.text,
    )
    return replace(matrix, project=project, dependencies=dependencies, needs=needs)


def _headers(
    scan: CMakeProjectScan,
    python: Path | None,
    dependencies: Sequence[DeclaredDependency],
    host: PlanningHost,
) -> set[str]:
    """Return the outside headers that the project includes, also through its dependencies."""
    packages = (each.python for each in dependencies if each.python)
    prefixes = [find_python_package(python, name, host) for name in packages if python]
    prefixes += [each.prefix for each in dependencies]
    named = (os.getenv(each.prefix_env) for each in dependencies if each.prefix_env)
    prefixes += map(Path, filter(None, named))
    return outside_headers(scan, [prefix / "include" for prefix in prefixes if prefix])


def _python_packages(
    matrix: Matrix, scan: CMakeProjectScan, host: PlanningHost
) -> tuple[Path | None, list[str]]:
    """Return the project's Python, and its packages that the project needs and the matrix omits."""
    declared = {each.python or each.name.lower() for each in matrix.dependencies}
    defined = {name for rule in matrix.overrides for name in rule.defines}
    wanted = [
        name
        for package, name in PYTHON_PACKAGES.items()
        if package in scan.packages
        and name not in declared
        and defined.isdisjoint({f"{package}_DIR", f"{package}_ROOT"})
    ]
    on_path = shutil.which("python3")
    program = matrix.project.python or (Path(on_path).absolute() if on_path else None)
    installed = [name for name in wanted if program and find_python_package(program, name, host)]
    return program, installed


def _googletest(scan: CMakeProjectScan) -> str | None:
    """Return how the project expects to get GoogleTest from the host, or None if it does not.

    It either searches for a "package", or links the library by its bare "name".
    """
    if any(name.lower() in ("gtest", "gmock", "googletest") for name in scan.packages):
        return "package"
    if re.search(r"FIND_PACKAGE_ARGS.*GTest|(pkg_\w+|find_library)\(.*\bgtest", scan.text):
        return "package"
    brings_its_own = re.search(r"(?i)googletest|add_(library|subdirectory)\(\S*gtest", scan.text)
    links = re.search(r"link_libraries\(.*\b(gtest|gmock)(_main)?\b", scan.text)
    return "name" if links and not brings_its_own else None
