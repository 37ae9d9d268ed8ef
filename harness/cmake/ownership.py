"""Separates a project's own files from vendored and generated ones."""

import os
from pathlib import Path

from harness.cmake.fileapi import Unit
from harness.cmake.survey import Survey, is_vendored_path
from harness.cmake.tree import Tree
from harness.system.files import relative


class Ownership:
    """The test of whether a file is the project's own, and neither vendored nor generated.

    `top` is the top directory of the cell's source copy.
    """

    def __init__(self, tree: Tree, survey: Survey, top: Path) -> None:
        self._tree = tree
        self._top = top
        self._name = survey.name
        self._vendored = {
            Path(os.path.normpath(tree.source / relative(folder, survey.source)))
            for folder in survey.vendored
        }

    def owns(self, unit: Unit) -> bool:
        """Say whether a compile's source is one of the project's own files."""
        return not unit.generated and self.owns_file(unit.path)

    def owns_file(self, path: Path) -> bool:
        """Say whether a path is in the sources, and outside the build tree and vendored code."""
        return (
            path.is_relative_to(self._top)
            and not path.is_relative_to(self._tree.build)
            and self._vendored.isdisjoint(path.parents)
            and not is_vendored_path(Path(self.shortened(path)).parent, self._name)
        )

    def shortened(self, path: Path) -> str:
        """Return the path relative to the source directory."""
        return relative(path, self._tree.source)
