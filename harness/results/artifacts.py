"""Keeps the files that stages hand back, under `artifacts/CELL/` in the run directory.

Each cell's directory has an index of them, so that a user's own file is never taken for one.
"""

import os
from contextlib import suppress
from glob import escape
from pathlib import Path, PurePath

from harness.model.errors import HostError

ARTIFACTS = "artifacts"
_INDEX = "harness.index"
"""This is no hidden file, since CI services leave those out of an upload."""


def save_artifact(run_dir: Path, cell: str, name: str, content: bytes) -> None:
    """Write one of a cell's artifacts. Its name is a relative path, with forward slashes."""
    directory = run_dir / ARTIFACTS / cell
    file, is_inside = directory / name, _stays_inside(directory, name)
    if not is_inside or name == _INDEX or (os.path.lexists(file) and not _is_own(directory, name)):
        raise HostError(f"{file} is in the way of an artifact of {cell}. Move it.")
    file.parent.mkdir(parents=True, exist_ok=True)
    with (directory / _INDEX).open("ab") as index:
        index.write(os.fsencode(name) + b"\0")
    file.write_bytes(content)


def list_artifacts(run_dir: Path, cell: str) -> list[Path]:
    """Return a cell's artifacts."""
    return [*artifacts_by_name(run_dir, cell).values()]


def artifacts_by_name(run_dir: Path, cell: str) -> dict[str, Path]:
    """Return a cell's artifacts, each under the name that it was saved with."""
    directory = run_dir / ARTIFACTS / cell
    names = (name for name in sorted(_indexed(directory)) if _stays_inside(directory, name))
    return {name: directory / name for name in names if (directory / name).is_file()}


def clear_artifacts(run_dir: Path, cell: str | None = None) -> None:
    """Remove the artifacts of one cell, or of all."""
    for index in [*run_dir.glob(f"{ARTIFACTS}/{escape(cell) if cell else '*'}/{_INDEX}")]:
        if files := list_artifacts(run_dir, index.parent.name):
            for file in (*files, index):
                file.unlink()
            above = {each for file in files for each in file.relative_to(run_dir).parents[:-1]}
            for directory in sorted(above, reverse=True):
                with suppress(OSError):
                    (run_dir / directory).rmdir()


def _indexed(directory: Path) -> set[str]:
    index = directory / _INDEX
    return (
        {*os.fsdecode(index.read_bytes()).split("\0")} - {"", _INDEX} if index.exists() else set()
    )


def _is_own(directory: Path, name: str) -> bool:
    return name in _indexed(directory) and (directory / name).is_file()


def _stays_inside(directory: Path, name: str) -> bool:
    """Say whether a name stays in a cell's directory. In a run from elsewhere, it may not."""
    path = PurePath(name)
    on_the_way = (directory.parent, *(directory / each for each in (path, *path.parents)))
    return not (path.anchor or ".." in path.parts or any(map(Path.is_symlink, on_the_way)))
