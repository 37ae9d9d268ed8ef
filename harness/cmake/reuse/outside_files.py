"""Tracks the files outside a cell's directory that a step read or looked for."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from harness.launcher.identity import DIRECTORY, changed_since, digest, identity

FileStates = dict[str, str | None]
"""This maps each path to its state. None stands for a path that is absent."""
LISTING = os.sep
"""At the end of a directory's path, this makes the names in the directory part of its state."""


class UnknownInputs(Exception):
    """The inputs of a configure or a build cannot all be known. The message says why."""


def is_outside(path: str, home: Path) -> bool:
    """Say whether the text is an absolute path that leads out of the cell's directory."""
    inside = f"{home}{os.sep}"
    return os.path.isabs(path) and not f"{os.path.normpath(path)}{os.sep}".startswith(inside)  # noqa: PTH117


def with_listing(path: str) -> str:
    """Return the path, marked so that its listing is watched too if it is a directory."""
    return path.rstrip(LISTING) + LISTING if os.path.isdir(path) else path  # noqa: PTH112


def state_of(path: str) -> str | None:
    """Return a text that changes whenever the path does, or None if the path is absent."""
    if (state := identity(path)) == DIRECTORY and path.endswith(LISTING):
        with suppress(OSError):
            return digest([os.stat(path).st_ino, sorted(os.listdir(path))])  # noqa: PTH116, PTH208
    return state


def states_after(paths: Iterable[str], started: int) -> FileStates:
    """Return the states of the paths as a step saw them. `started` is its start, in nanoseconds.

    Raise UnknownInputs if one of the files has changed since then.
    """
    states = {path: state_of(path) for path in paths}
    for path, state in states.items():
        if state and state != DIRECTORY and changed_since(path, started):
            raise UnknownInputs(f"{path} changed during the step")
    return states


def first_changed_path(states: Mapping[str, str | None]) -> str | None:
    """Return a path that is no longer as it was, if there is one."""
    return next((path for path, state in states.items() if state_of(path) != state), None)
