"""Reads a project at a commit or in the user's checkout, for builds that never write there."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from harness.cache.layout import TRIAGE_WORK
from harness.cmake import (
    ProjectSources,
    make_private,
    read_sources,
    scan_cmake_project,
    with_project_requirements,
)
from harness.model.matrix import Matrix
from harness.toolchains import PlanningHost
from harness.triage.experiments.clone import check_out


def clone_dir(work: Path, purpose: str, checkout: Path) -> Path:
    """Return where a work directory keeps a private clone of the checkout."""
    return work / TRIAGE_WORK / purpose / checkout.name


def matrix_at(matrix: Matrix, checkout: Path, commit: str, clone: Path) -> Matrix:
    """Check a commit out in `clone`, and return the matrix with its sources moved there."""

    def moved(path: Path) -> Path:
        return clone / path.relative_to(checkout) if path.is_relative_to(checkout) else path

    # git does not keep permissions, and the user's checkout may be private.
    make_private(clone.parent)
    check_out(checkout, commit, clone)
    project = matrix.project
    root, source = project.root and moved(project.root), moved(project.source)
    return replace(matrix, project=replace(project, source=source, root=root))


def read_project(
    matrix: Matrix, host: PlanningHost, excluded: Collection[Path]
) -> tuple[Matrix, ProjectSources]:
    """Return the matrix with what its CMake files require, and its sources without `excluded`."""
    # An in-place build might write to the user's checkout.
    project = replace(matrix.project, in_place=False)
    scan = scan_cmake_project(project.source)
    matrix = with_project_requirements(replace(matrix, project=project), scan, host)
    return matrix, read_sources(project, excluded)
