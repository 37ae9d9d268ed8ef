"""Temporary directories that are removed even if the harness is killed."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.system.files import real, remove_tree

if sys.platform != "win32":
    from harness.system.posix import reaper


@contextmanager
def scratch_dir(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new temporary directory, under `parent` if that is given, and then remove it."""
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    directory = real(Path(tempfile.mkdtemp(prefix="harness-", dir=parent)))
    try:
        if sys.platform != "win32":
            reaper.remove_at_death(directory)
        yield directory
    finally:
        with suppress(OSError):
            remove_tree(directory)
