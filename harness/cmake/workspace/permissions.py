"""Keeps other users out of the directories that hold what is made from private sources."""

import stat
import sys
from contextlib import suppress
from pathlib import Path


def is_world_readable(mode: int) -> bool:
    """Say whether every user may read a file, or enter a directory, that has this mode."""
    needed = stat.S_IXOTH | stat.S_IROTH if stat.S_ISDIR(mode) else stat.S_IROTH
    return stat.S_ISLNK(mode) or mode & needed == needed


def is_world_reachable(directory: Path) -> bool:
    """Say whether every user may pass through the directory and all those above it."""
    return all(each.stat().st_mode & stat.S_IXOTH for each in (directory, *directory.parents))


def mode_of_copy(original: int) -> int:
    """Return the original's mode, made readable for the copy's owner, who may be another user."""
    if sys.platform == "win32":
        return original | 0o222  # There, a read-only file cannot be removed.
    return original | stat.S_IRUSR | (stat.S_IXUSR if stat.S_ISDIR(original) else 0)


def make_private(directory: Path) -> None:
    """Create the directory if need be, and take all permissions from group and others."""
    # A part of the cache may be read-only, or be another user's, who has chosen to share it.
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(directory.stat().st_mode & stat.S_IRWXU)
