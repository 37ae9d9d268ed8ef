"""Moves a cell's build tree and source copy out of sight, and brings them back."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.system.files import move, remove_tree

_HIDDEN = ".harness-hidden"


@contextmanager
def hidden(home: Path, paths: Sequence[Path]) -> Iterator[Callable[[Path], Path]]:
    """Hide the directories of a locked cell that hold these paths, until the block ends.

    Yield a function that returns where a path is in the meantime.
    """
    names = {path.relative_to(home).parts[0] for path in paths if home in path.parents}

    def now_at(path: Path) -> Path:
        is_hidden = any(path.is_relative_to(home / name) for name in names)
        return home / _HIDDEN / path.relative_to(home) if is_hidden else path

    try:
        (home / _HIDDEN).mkdir()
        for name in names:
            move(home / name, home / _HIDDEN / name)
        yield now_at
    finally:
        bring_back_hidden(home)


def bring_back_hidden(home: Path) -> None:
    """Put back whatever is hidden in a locked cell, even by a run that was killed."""
    if (home / _HIDDEN).is_dir():
        for each in [*(home / _HIDDEN).iterdir()]:
            remove_tree(home / each.name)  # A faulty package may have written to its old path.
            move(each, home / each.name)
        (home / _HIDDEN).rmdir()
