"""Tells a full disk from a fault of the project."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.model.errors import HarnessError, HostError, Stopped
from harness.system.files import cache_folder

_FULL = 2**20
_TRIAL_BYTES = 2**17
_FEW_FILES = 1000
# A tool that fails gives back what it had written, and a linker writes much.
_TIGHT = 4 * 2**30
_NO_SPACE = re.compile(r"No\s+space\s+left\s+on\s+device|not enough space on the disk")
_OVER_QUOTA = re.compile(r": Dis[ck] quota exceeded")


def check(folders: Iterable[Path], said: str) -> None:
    """Raise HostError if want of room can explain a failure that printed `said`."""
    says_so = bool(_NO_SPACE.search(said))
    free: dict[Path, int] = {}
    # Python passes over a TMPDIR that is full, and compilers do not.
    temporary = filter(None, [os.getenv("TMPDIR"), tempfile.gettempdir()])
    for folder in (*folders, *map(Path, temporary)):
        with suppress(OSError):
            # Some network and virtual file systems say that they have no size at all.
            if (usage := shutil.disk_usage(folder)).total:
                free[folder] = 0 if says_so and _is_out_of_files(folder) else usage.free
    tightest = min(free, key=free.__getitem__, default=None)
    if tightest and (free[tightest] < (_TIGHT if says_so else _FULL) or _OVER_QUOTA.search(said)):
        raise _no_room(tightest)


def check_written(folder: Path) -> None:
    """Raise HostError if files that a tool has just written to the folder may be cut short.

    CMake ends well even if it could write only a part of a file, such as its list of tests.
    """
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _no_room(folder) from None


@contextmanager
def blamed_for_errors(*folders: Path) -> Iterator[None]:
    """Turn an unforeseen error into HostError if a disk is full, since files are then cut short."""
    try:
        yield
    except (HarnessError, OSError, Stopped):
        raise
    except Exception as error:
        check([*folders, cache_folder(), Path.cwd()], str(error))
        raise


def _no_room(folder: Path) -> HostError:
    return HostError(
        f"no space is left for {folder}. Make room, as with `harness clean`, or choose "
        "another folder with --work, HARNESS_CACHE or TMPDIR."
    )


def _is_out_of_files(folder: Path) -> bool:
    if sys.platform == "win32":
        return False
    system = os.statvfs(folder)
    return system.f_files > 0 and system.f_favail < _FEW_FILES
