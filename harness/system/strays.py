"""Ends the processes that tests, or a killed harness, leave behind, even daemons."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform == "win32":
    from harness.system.windows.strays import Mark
else:
    from harness.system.posix.strays import OWNER, Mark, sweep_after

__all__ = ["Mark", "succeeding"]


@contextmanager
def succeeding(note: Path) -> Iterator[None]:
    """For the holder of a folder's lock: no child of a holder that was killed writes there now.

    Its warden may be slow, or may have been killed too. On Windows they die with the holder.
    """
    if sys.platform != "win32":
        with suppress(FileNotFoundError, ValueError):
            if (owner := int(note.read_text())) != OWNER:
                sweep_after(owner)
        note.write_text(str(OWNER))
    try:
        yield
    finally:
        note.unlink(missing_ok=True)
