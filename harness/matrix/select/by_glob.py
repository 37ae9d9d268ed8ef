"""Narrows a matrix to some of its cells, by glob or by session. It never adds a cell."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Protocol, TypeVar

from harness.matrix.config.normalize import squeezed
from harness.model.errors import UsageError, suggest_spelling
from harness.model.matrix import Matrix


class _HasCellId(Protocol):
    """Any record of a cell, which has the cell's id."""

    @property
    def id(self) -> str: ...


_C = TypeVar("_C", bound=_HasCellId)


def select_by_globs(cells: Sequence[_C], globs: Sequence[str]) -> tuple[_C, ...]:
    """Return the cells whose whole id matches a glob, so that `*sm90` does not pick `sm90a`.

    Commas separate globs, so that one variable of a CI job can hold them all.
    """
    ids = dict.fromkeys(cell.id for cell in cells)
    each = [glob for text in globs for glob in re.split(r",(?![^\[]*\])", text)]
    chosen = {id for glob in each for id in _matching(glob, ids)}
    return tuple(cell for cell in cells if not globs or cell.id in chosen)


def _matching(glob: str, ids: Collection[str]) -> list[str]:
    """Return the ids that match a glob exactly, or else loosely. Raise UsageError if none does."""
    if found := [glob] if glob in ids else [id for id in ids if fnmatchcase(id, glob)]:
        return found
    folded, bare = glob.lower(), squeezed(glob)
    if found := [id for id in ids if fnmatchcase(id.lower(), folded) or squeezed(id) == bare]:
        return found
    loose = [f"*{glob}*"] if any(glob in id for id in ids) else []
    hint = suggest_spelling(loose[0], loose) if loose else suggest_spelling(glob, ids)
    raise UsageError(f"-k '{glob}' matches no cell's whole id. {hint}")


def select_for_session(matrix: Matrix, name: str) -> Matrix:
    """Return the matrix with only the cells of a session, which is one backend or one cell."""
    cells = tuple(cell for cell in matrix.cells if name in (cell.id, cell.value("backend")))
    if not cells:
        raise UsageError(
            f"the arguments after `--` leave no cell of {name}, and a session cannot add cells. "
            "Drop them, or use `harness run`."
        )
    return replace(matrix, cells=cells)
