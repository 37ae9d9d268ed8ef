"""Detects a full disk, so that the project is not blamed for the failures that it causes."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.model.errors import HarnessError, HostError, RunStopped
from harness.system.files import cache_dir

_FULL_BYTES = 2**20
_TRIAL_BYTES = 2**17
_FEW_INODES = 1000
# A tool that fails deletes what it had written, and a linker may have written gigabytes.
_NEARLY_FULL_BYTES = 4 * 2**30
_NO_SPACE = re.compile(r"No\s+space\s+left\s+on\s+device|not enough space on the disk")
_OVER_QUOTA = re.compile(r": Dis[ck] quota exceeded")


def check(directories: Iterable[Path], output: str) -> None:
    """Raise HostError if a full disk can explain a failure that printed this output."""
    reports_no_space = bool(_NO_SPACE.search(output))
    free: dict[Path, int] = {}
    # Python skips a TMPDIR that is full, but compilers use it all the same.
    temporary = filter(None, [os.getenv("TMPDIR"), tempfile.gettempdir()])
    for directory in (*directories, *map(Path, temporary)):
        with suppress(OSError):
            # Some network and virtual file systems report a size of zero.
            if (usage := shutil.disk_usage(directory)).total:
                has_no_inodes = reports_no_space and _is_out_of_inodes(directory)
                free[directory] = 0 if has_no_inodes else usage.free
    tightest = min(free, key=free.__getitem__, default=None)
    needed = _NEARLY_FULL_BYTES if reports_no_space else _FULL_BYTES
    if tightest and (free[tightest] < needed or _OVER_QUOTA.search(output)):
        raise _no_space_error(tightest)


def check_written(directory: Path) -> None:
    """Raise HostError if files that a tool has just written to the directory may be truncated.

    CMake succeeds even if it could write only part of a file, such as its list of tests.
    """
    try:
        with tempfile.TemporaryFile(dir=directory) as trial:
            trial.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _no_space_error(directory) from None


@contextmanager
def explaining_errors(*directories: Path) -> Iterator[None]:
    """Turn an unexpected error into HostError if a disk is full, which truncates files."""
    try:
        yield
    except (HarnessError, OSError, RunStopped):
        raise
    except Exception as error:
        check([*directories, cache_dir(), Path.cwd()], str(error))
        raise


def _no_space_error(directory: Path) -> HostError:
    return HostError(
        f"no space is left for {directory}. Free some, as with `harness clean`, or choose "
        "another directory with --work, HARNESS_CACHE or TMPDIR."
    )


def _is_out_of_inodes(directory: Path) -> bool:
    if sys.platform == "win32":
        return False
    system = os.statvfs(directory)
    return system.f_files > 0 and system.f_favail < _FEW_INODES
