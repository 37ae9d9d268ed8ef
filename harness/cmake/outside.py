"""The files outside a cell's folder that a step read or looked for, and whether they changed."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.launcher.identity import FOLDER, changed_since, digest, identity

States = dict[str, str | None]
"""The state of each path. None stands for one that is absent."""
LISTING = os.sep
"""At the end of a folder's path, it makes the names in the folder a part of its state."""


class Unknown(Exception):
    """A step may have read anything. The message says what it did."""


def is_outside(path: str, home: Path) -> bool:
    """Say whether the text is an absolute path that leads out of the cell's folder."""
    inside = f"{home}{os.sep}"
    return os.path.isabs(path) and not f"{os.path.normpath(path)}{os.sep}".startswith(inside)  # noqa: PTH117


def with_listing(path: str) -> str:
    """Return the path in the form that also watches a folder's names, if it is a folder's."""
    return path.rstrip(LISTING) + LISTING if os.path.isdir(path) else path  # noqa: PTH112


def state_of(path: str) -> str | None:
    if (state := identity(path)) == FOLDER and path.endswith(LISTING):
        try:
            return digest([os.stat(path).st_ino, sorted(os.listdir(path))])  # noqa: PTH116, PTH208
        except OSError:
            return FOLDER
    return state


def states_after(paths: Iterable[str], started: int) -> States:
    """Return the states that a step saw, which began at that time, in nanoseconds.

    Raises Unknown if one of the files has changed since.
    """
    states = {path: state_of(path) for path in paths}
    for path, state in states.items():
        if state and state != FOLDER and changed_since(path, started):
            raise Unknown(f"{path} changed while it ran")
    return states


def first_change(states: Mapping[str, str | None]) -> str | None:
    """Return a path that is no longer as it was, if there is one."""
    return next((path for path, state in states.items() if state_of(path) != state), None)
