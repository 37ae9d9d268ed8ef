"""Tells a full disk from a fault of the project."""

import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness.model.errors import HostError

_FULL = 2**20
# A tool that fails gives back what it had written, and a linker writes much.
_TIGHT = 4 * 2**30
_NO_SPACE = re.compile(r"No space left on device|not enough space on the disk")
_OVER_QUOTA = re.compile(r": Dis[ck] quota exceeded")


def check(folders: Iterable[Path], said: str) -> None:
    """After a failure that printed `said`, raises HostError if want of room can explain it."""
    needed = _TIGHT if _NO_SPACE.search(said) else _FULL
    free: dict[Path, int] = {}
    for folder in (*folders, Path(tempfile.gettempdir())):
        with suppress(OSError):
            # Some network and virtual file systems say that they have no size at all.
            if (usage := shutil.disk_usage(folder)).total:
                free[folder] = usage.free
    tightest = min(free, key=free.__getitem__, default=None)
    if tightest and (free[tightest] < needed or _OVER_QUOTA.search(said)):
        raise HostError(
            f"no space is left for {tightest}. Make room, as with `harness clean`, or choose "
            "another folder with --work, HARNESS_CACHE or TMPDIR."
        )
