"""Kills the processes that tests or a killed harness leave behind, daemons included."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform == "win32":
    from harness.system.windows.orphans import ProcessTag
else:
    from harness.system.posix.orphans import OWNER, ProcessTag, kill_orphans_of

__all__ = ["ProcessTag"]


@contextmanager
def taking_over(owner_file: Path) -> Iterator[None]:
    """Kill what a directory's previous owner left running, and record this process as owner.

    Call this while holding the directory's lock. A killed owner's reaper may be slow, or may have
    been killed too. On Windows, children die with their owner.
    """
    if sys.platform != "win32":
        with suppress(FileNotFoundError, ValueError):
            if (owner := int(owner_file.read_text())) != OWNER:
                kill_orphans_of(owner)
        owner_file.write_text(str(OWNER))
    try:
        yield
    finally:
        owner_file.unlink(missing_ok=True)
