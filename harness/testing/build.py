"""The facts about a built cell that testing needs."""

from pathlib import Path
from typing import Protocol

from harness.cmake.build import Built
from harness.cmake.fileapi import Configured
from harness.cmake.tree import Tree
from harness.matrix.selectors import Fact
from harness.model.matrix import Cell, PytestSuite, TestRule


class BuildUnderTest(Protocol):
    """A cell that was built here or unpacked from an archive, as its tests see it."""

    @property
    def cell(self) -> Cell: ...
    @property
    def facts(self) -> dict[str, Fact]: ...
    @property
    def rules(self) -> tuple[TestRule, ...]: ...
    @property
    def tree(self) -> Tree: ...
    @property
    def project(self) -> Configured: ...
    @property
    def built(self) -> Built: ...
    @property
    def python(self) -> Path | None: ...
    @property
    def suites(self) -> tuple[PytestSuite, ...]: ...
    @property
    def cannot_run(self) -> str: ...
    @property
    def emulator(self) -> tuple[str, ...]: ...
    @property
    def compilers(self) -> tuple[str, ...]: ...
    @property
    def top(self) -> Path:
        """Return the top directory of the sources that the cell was built from."""

    @property
    def libraries(self) -> Path | None:
        """Return the directory of the libraries that came with the cell in an archive."""
