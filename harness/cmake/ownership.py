"""Tells a project's own files from vendored and generated ones."""

import os
from pathlib import Path

from harness.cmake.fileapi import Unit
from harness.cmake.survey import Survey, is_vendored_path
from harness.cmake.tree import Tree
from harness.system.files import relative


class Ownership:
    def __init__(self, tree: Tree, survey: Survey, top: Path) -> None:
        """`top` is that of the cell's view."""
        self._tree = tree
        self._top = top
        self._name = survey.name
        self._vendored = {
            Path(os.path.normpath(tree.source / relative(folder, survey.source)))
            for folder in survey.vendored
        }

    def owns(self, unit: Unit) -> bool:
        return not unit.generated and self.owns_file(unit.path)

    def owns_file(self, path: Path) -> bool:
        return (
            path.is_relative_to(self._top)
            and not path.is_relative_to(self._tree.build)
            and self._vendored.isdisjoint(path.parents)
            and not is_vendored_path(Path(self.shortened(path)).parent, self._name)
        )

    def shortened(self, path: Path) -> str:
        return relative(path, self._tree.source)
