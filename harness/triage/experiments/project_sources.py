"""Reads a project at a commit or in the user's checkout, for builds that never write there."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.cache.layout import TRIAGE_WORK
from harness.cmake import (
    ProjectSources,
    make_private,
    read_sources,
    scan_cmake_project,
    with_project_requirements,
)
from harness.model.matrix import Matrix, OverrideRule
from harness.system.files import real
from harness.toolchains import PlanningHost
from harness.triage.experiments.clone import check_out


def clone_dir(work: Path, purpose: str, checkout: Path) -> Path:
    """Return where a work directory keeps a private clone of the checkout."""
    return work / TRIAGE_WORK / purpose / checkout.name


class CheckedOutCommit(NamedTuple):
    """A commit in a private clone."""

    matrix: Matrix
    """This is today's matrix, with the paths that led into the checkout leading into the clone."""
    missing_submodules: list[str]


def matrix_at(matrix: Matrix, checkout: Path, commit: str, clone: Path) -> CheckedOutCommit:
    """Check a commit out in `clone`, and move the matrix there."""

    def moved(path: Path) -> Path:
        return clone / path.relative_to(checkout) if path.is_relative_to(checkout) else path

    def moved_if_there(text: str) -> str:
        """Move a setting's path, such as a toolchain file's, unless the commit lacks that file."""
        path = moved(real(Path(text))) if Path(text).is_absolute() else None
        return str(path) if path and path.is_relative_to(clone) and os.path.lexists(path) else text

    def in_clone(rule: OverrideRule) -> OverrideRule:
        defines = {n: ";".join(map(moved_if_there, v.split(";"))) for n, v in rule.defines.items()}
        return replace(rule, defines=defines)

    # git does not keep permissions, and the user's checkout may be private.
    make_private(clone.parent)
    missing, project = check_out(checkout, commit, clone), matrix.project
    root, source = project.root and moved(project.root), moved(project.source)
    matrix = replace(
        matrix,
        project=replace(project, source=source, root=root),
        overrides=tuple(map(in_clone, matrix.overrides)),
        dependencies=tuple(
            replace(each, prefix=each.prefix and Path(moved_if_there(str(each.prefix))))
            for each in matrix.dependencies
        ),
    )
    return CheckedOutCommit(matrix, missing)


def read_project(
    matrix: Matrix, host: PlanningHost, excluded: Collection[Path]
) -> tuple[Matrix, ProjectSources]:
    """Return the matrix with what its CMake files require, and its sources without `excluded`."""
    # An in-place build might write to the user's checkout.
    project = replace(matrix.project, in_place=False)
    scan = scan_cmake_project(project.source)
    matrix = with_project_requirements(replace(matrix, project=project), scan, host)
    return matrix, read_sources(project, excluded)
