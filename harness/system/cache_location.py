"""Chooses where the cache is by default, even for a container's user with no home directory."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from harness.model.errors import HostError

_NAME = "matrix-harness"


def usual_cache() -> str | None:
    """Return the platform's place for the cache, or None if there is no home directory."""
    with suppress(RuntimeError):
        # With no author, the path is shorter on Windows, where many tools stop at 260 characters.
        return platformdirs.user_cache_dir(_NAME, False)
    return None


def default_cache(usual: str | None) -> Path:
    """Return the usual cache if it exists or can be made, or else a private temporary one."""
    if usual and (directory := Path(usual)).is_absolute():
        nearest = next(each for each in (directory, *directory.parents) if os.path.lexists(each))
        if nearest == directory or (nearest.is_dir() and os.access(nearest, os.W_OK)):
            return directory
    return _temporary_cache()


def _temporary_cache() -> Path:
    if sys.platform == "win32":
        return Path(tempfile.gettempdir(), _NAME)  # On Windows, each user has their own.
    directory = Path(tempfile.gettempdir(), f"{_NAME}-{os.getuid()}")
    with suppress(FileExistsError):
        directory.mkdir(0o700)
    # The cache holds programs that a run starts, and another user may have taken this name.
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise HostError(
            f"there is no home directory for the cache, and the fallback, {directory}, is not a "
            "directory that only you can write to. Set HARNESS_CACHE to a directory of your own."
        )
    return directory
