"""Kills the processes that tests or a killed harness leave behind, daemons included."""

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
def succeeding(owner_file: Path) -> Iterator[None]:
    """Kill what a directory's previous owner left running, and record this process as owner.

    Call this while holding the directory's lock. A killed owner's reaper may be slow, or may have
    been killed too. On Windows, children die with their owner.
    """
    if sys.platform != "win32":
        with suppress(FileNotFoundError, ValueError):
            if (owner := int(owner_file.read_text())) != OWNER:
                sweep_after(owner)
        owner_file.write_text(str(OWNER))
    try:
        yield
    finally:
        owner_file.unlink(missing_ok=True)
