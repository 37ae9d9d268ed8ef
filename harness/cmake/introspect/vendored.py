"""Separates a project's own files from vendored and generated ones."""

import os
from pathlib import Path

from harness.cmake.analysis.scan import CMakeProjectScan, is_vendored_path
from harness.cmake.cell_dir import CellDirectory
from harness.cmake.introspect.fileapi import TranslationUnit
from harness.system.files import relative


class OwnSourceFilter:
    """The test of whether a file is the project's own, and neither vendored nor generated.

    `top` is the top directory of the cell's source copy.
    """

    def __init__(self, tree: CellDirectory, scan: CMakeProjectScan, top: Path) -> None:
        self._tree, self._top, self._name = tree, top, scan.name
        copies = (tree.source / relative(directory, scan.source) for directory in scan.vendored)
        self._vendored = {Path(os.path.normpath(directory)) for directory in copies}
        self._owned: dict[str, bool] = {}

    def owns(self, unit: TranslationUnit) -> bool:
        """Say whether a compile's source is one of the project's own files."""
        return not unit.generated and self.owns_file(unit.path)

    def owns_file(self, path: Path) -> bool:
        """Say whether a path is in the sources, and outside the build tree and vendored code."""
        # The audit asks several times about every source, and sources share a few directories.
        if (directory := os.path.dirname(path)) not in self._owned:  # noqa: PTH120
            self._owned[directory] = (
                path.is_relative_to(self._top)
                and not path.is_relative_to(self._tree.build)
                and self._vendored.isdisjoint(path.parents)
                and not is_vendored_path(Path(self.shortened(path)).parent, self._name)
            )
        return self._owned[directory]

    def shortened(self, path: Path) -> str:
        """Return the path relative to the source directory."""
        return relative(path, self._tree.source)
