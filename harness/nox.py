"""nox sessions for matrix files.

A whole noxfile is `import harness.nox` and `harness.nox.sessions("matrices")`.
"""

import inspect
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import nox

from harness.frontends.bootstrap import interpreter
from harness.matrix.load import load_matrix
from harness.model.errors import HarnessError, UsageError
from harness.model.matrix import LEADING_AXES, Cell, Matrix

__all__ = ["sessions"]

# After Ctrl-C the harness still has children to end and reports to write.
_WIND_DOWN_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class _Session:
    name: str
    description: str
    file: Path
    cells: str | None = None
    """A backend or a cell's id. None is the whole matrix."""
    tags: Sequence[str] = ()


def sessions(path: str | PathLike[str] = "matrices") -> None:
    """Registers sessions for a folder of matrix files, or for one file.

    `default.toml`, or the one file, gives `build-<backend>` and a session per cell. Every other
    file gives a session of its name. None of them runs under a bare `nox`. A relative path
    starts at the noxfile.
    """
    given = Path(path)
    try:
        files = sorted(given.glob("*.toml")) if given.is_dir() else [given]
        if not files:
            raise UsageError(f"{given} holds no matrix file. Add a default.toml.")
        for file in files:
            if file == given or file.stem == "default":
                for session in _parts(file, load_matrix(file)):
                    _register(session)
            if file.stem != "default":
                _register(_Session(name=file.stem, description=f"Run all of {file}.", file=file))
    except HarnessError as error:
        nox.logger.logger.error("error: %s", error)
        raise SystemExit(error.exit_code) from None


def _parts(file: Path, matrix: Matrix) -> Iterator[_Session]:
    for backend in dict.fromkeys(cell.value("backend") for cell in matrix.cells):
        description = f"Build and test every {backend} cell."
        yield _Session(name=f"build-{backend}", description=description, file=file, cells=backend)
    for cell in matrix.cells:
        description = "Build and test this cell."
        yield _Session(
            name=cell.id, description=description, file=file, cells=cell.id, tags=_tags(cell)
        )


def _tags(cell: Cell) -> list[str]:
    """The id's words; and, since `nox -k` reads identifiers only, those with `_` as well."""
    words = [cell.value("compiler"), f"cxx{cell.value('std')}", cell.value("backend")]
    words += [f"{a}_{v}".lower() for a, v in cell.axes.items() if a not in LEADING_AXES]
    return list(dict.fromkeys([*words, *(re.sub(r"\W", "_", word) for word in words)]))


def _register(spec: _Session) -> None:
    def run(session: nox.Session) -> None:
        command = ["-m", "harness", "run", os.fspath(spec.file), "--session", spec.name]
        command += ["--session-cells", spec.cells] if spec.cells else []
        session.run(
            interpreter(session),
            *command,
            *session.posargs,
            log=False,
            stderr=None,
            interrupt_timeout=_WIND_DOWN_SECONDS,
        )

    run.__doc__ = spec.description
    newer: dict[str, Any] = {}
    if "allow_parallel" in inspect.signature(nox.session).parameters:
        newer["allow_parallel"] = True
    nox.session(name=spec.name, python=False, tags=spec.tags, default=False, **newer)(run)
