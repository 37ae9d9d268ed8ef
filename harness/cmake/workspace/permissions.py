"""Keeps other users out of the directories that hold what is made from private sources."""

import stat
from contextlib import suppress
from pathlib import Path


def is_world_readable(mode: int) -> bool:
    """Say whether every user may read a file, or enter a directory, that has this mode."""
    needed = stat.S_IXOTH | stat.S_IROTH if stat.S_ISDIR(mode) else stat.S_IROTH
    return stat.S_ISLNK(mode) or mode & needed == needed


def is_world_reachable(directory: Path) -> bool:
    """Say whether every user may pass through the directory and all those above it."""
    return all(each.stat().st_mode & stat.S_IXOTH for each in (directory, *directory.parents))


def make_private(directory: Path) -> None:
    """Create the directory if need be, and take all permissions from group and others."""
    # A part of the cache may be read-only, or be another user's, who has chosen to share it.
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(directory.stat().st_mode & stat.S_IRWXU)
