"""Keeps the files that stages hand back, under `artifacts/CELL/` in the run directory.

Each cell's directory has an index of them, so that a user's own file is never taken for one.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from glob import escape
from pathlib import Path

from harness.model.errors import HostError

ARTIFACTS = "artifacts"
_INDEX = ".harness-artifacts"


def save_artifact(run_dir: Path, cell: str, name: str, content: bytes) -> None:
    """Write one of a cell's artifacts. Its name has no directory in it."""
    file = run_dir / ARTIFACTS / cell / name
    if file not in list_artifacts(run_dir, cell):
        if os.path.lexists(file) or file.name != name or name == _INDEX:
            raise HostError(f"{file} is in the way of an artifact of {cell}. Move it.")
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.with_name(_INDEX).open("ab") as index:
            index.write(os.fsencode(name) + b"\0")
    file.write_bytes(content)


def list_artifacts(run_dir: Path, cell: str, known: Iterable[str] = ()) -> list[Path]:
    """Return a cell's artifacts. In a directory from elsewhere, a link could lead anywhere.

    The `known` names count even without the index, which an upload may drop as a hidden file.
    """
    directory = run_dir / ARTIFACTS / cell
    if directory.is_symlink() or directory.parent.is_symlink():
        return []
    names = {*known}
    if (directory / _INDEX).exists():
        names.update(os.fsdecode((directory / _INDEX).read_bytes()).split("\0"))
    if not (names and directory.is_dir()):
        return []
    files = (file for file in sorted(directory.iterdir()) if file.name in names)
    return [file for file in files if file.is_file() and not file.is_symlink()]


def clear_artifacts(run_dir: Path, cell: str | None = None) -> None:
    """Remove the artifacts of one cell, or of all."""
    for index in [*run_dir.glob(f"{ARTIFACTS}/{escape(cell) if cell else '*'}/{_INDEX}")]:
        if files := list_artifacts(run_dir, index.parent.name):
            for file in (*files, index):
                file.unlink()
            with suppress(OSError):
                index.parent.rmdir()
                index.parent.parent.rmdir()
