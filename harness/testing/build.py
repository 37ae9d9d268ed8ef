"""The facts about a built cell that testing needs."""

from pathlib import Path
from typing import Protocol

from harness.cmake import BuildResult, CellDirectory, CMakeCodeModel
from harness.matrix import AxisFact
from harness.model.matrix import Cell, PytestSuite, TestRule


class BuildUnderTest(Protocol):
    """A cell that was built here or unpacked from an archive, as its tests see it."""

    @property
    def cell(self) -> Cell: ...
    @property
    def facts(self) -> dict[str, AxisFact]: ...
    @property
    def rules(self) -> tuple[TestRule, ...]: ...
    @property
    def tree(self) -> CellDirectory: ...
    @property
    def project(self) -> CMakeCodeModel: ...
    @property
    def built(self) -> BuildResult: ...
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
