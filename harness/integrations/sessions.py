"""Lists the sessions that matrix files define, for both nox and tox."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.matrix import load_matrix
from harness.model.errors import UsageError
from harness.model.matrix import LEADING_AXES, Cell, Matrix

WIND_DOWN_SECONDS = 60
"""After Ctrl-C, the harness gets this long to end its children and write its reports."""


@dataclass(frozen=True)
class MatrixSession:
    """A nox session or tox environment that runs some cells of a matrix."""

    name: str
    description: str
    file: Path
    cells: str | None = None
    """This is a backend or a cell's id, or None for the whole matrix."""
    tags: Sequence[str] = ()

    @property
    def arguments(self) -> list[str]:
        """Return the arguments with which Python runs this session."""
        selection = ["--session-cells", self.cells] if self.cells else []
        return ["-m", "harness", "run", os.fspath(self.file), *selection]


def matrix_sessions(given: Path) -> Iterator[MatrixSession]:
    """Yield the sessions of a directory of matrix files, or of one file."""
    files = sorted(given.glob("*.toml")) if given.is_dir() else [given]
    if not files:
        raise UsageError(f"{given} holds no matrix file. Add a default.toml.")
    for file in files:
        if file == given or file.stem == "default":
            yield from _cell_sessions(file, load_matrix(file))
        if file.stem != "default":
            yield MatrixSession(file.stem, f"Run all of {file}.", file)


def _cell_sessions(file: Path, matrix: Matrix) -> Iterator[MatrixSession]:
    """Yield a session for each backend of a matrix, and one for each cell."""
    for backend in dict.fromkeys(cell.value("backend") for cell in matrix.cells):
        description = f"Build and test every {backend} cell."
        yield MatrixSession(f"build-{backend}", description, file, cells=backend)
    for cell in matrix.cells:
        yield MatrixSession(cell.id, "Build and test this cell.", file, cell.id, _tags(cell))


def _tags(cell: Cell) -> list[str]:
    """Return the words of a cell's id, also spelt with `_`, as `nox -k` reads only identifiers."""
    words = [cell.value("compiler"), f"cxx{cell.value('std')}", cell.value("backend")]
    words += [f"{a}_{v}".lower() for a, v in cell.axes.items() if a not in LEADING_AXES]
    return list(dict.fromkeys([*words, *(re.sub(r"\W", "_", word) for word in words)]))
