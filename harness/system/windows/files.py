"""Locks, links, copies and removals."""

import _winapi
import ctypes
import errno
import msvcrt
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes.wintypes import DWORD, LPVOID
from pathlib import Path

from harness.system.windows import api

assert sys.platform == "win32"

PROGRAM_SUFFIX = ".exe"
_AT_ONCE, _EXCLUSIVE = 0x1, 0x2
_LOCK_VIOLATION = 33
_BEYOND_ANY_TEXT = 2**30
_LINKS = (stat.IO_REPARSE_TAG_SYMLINK, stat.IO_REPARSE_TAG_MOUNT_POINT)
_VERBATIM = "\\\\?\\"
_BUSY_SECONDS = 5.0


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", LPVOID * 2), ("offset", DWORD), ("high", DWORD), ("event", LPVOID))


class LockFile:
    """Nobody can write the byte that is locked. In a `.lock` that is the first, as for filelock."""

    def __init__(self, path: Path) -> None:
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_BINARY, 0o666)
        self._handle = msvcrt.get_osfhandle(self.fd)
        self._place = _Overlapped(offset=0 if path.suffix == ".lock" else _BEYOND_ANY_TEXT)
        self._is_held = False

    def take(self, *, shared: bool) -> bool:
        """In place of what it held before."""
        self._release()
        flags = _AT_ONCE if shared else _AT_ONCE | _EXCLUSIVE
        try:
            api.LockFileEx(self._handle, flags, 0, 1, 0, ctypes.byref(self._place))
        except OSError as error:
            if error.winerror != _LOCK_VIOLATION:
                raise
        else:
            self._is_held = True
        return self._is_held

    def close(self) -> None:
        try:
            self._release()  # After closing alone, Windows may take its time.
        finally:
            os.close(self.fd)

    def _release(self) -> None:
        if self._is_held:
            self._is_held = False
            api.UnlockFileEx(self._handle, 0, 1, 0, ctypes.byref(self._place))


def allow_open_files(count: int) -> None:
    """The C runtime allows 8,192, and that cannot be raised."""


def real(path: Path) -> Path:
    """Resolved, which also gives it the case that it has on disk."""
    return path.resolve()


def status_of(entry: os.DirEntry[str]) -> os.stat_result:
    """The entry's own has no inode, and may have an old size and time."""
    return os.lstat(entry.path)


def link_target(path: str | Path, status: os.stat_result) -> str:
    """Of a junction too. Empty if that is no link."""
    is_link = status.st_reparse_tag in _LINKS
    return os.readlink(path).removeprefix(_VERBATIM) if is_link else ""  # noqa: PTH115


def link(path: Path, target: str) -> None:
    """To a folder. A symbolic link needs a privilege, and a junction does not."""
    try:
        path.symlink_to(target, target_is_directory=True)
    except OSError:
        _winapi.CreateJunction(str((path.parent / target).absolute()), str(path))
    if not os.path.lexists(path):  # Wine claims to have made it.
        raise OSError(errno.EPERM, "This file system has no links", str(path))


def clone(original: Path, copy: Path) -> None:
    shutil.copyfile(original, copy)


def move(path: Path, to: Path) -> None:
    if _is_link(to):
        to.unlink()  # One to a folder cannot be replaced.
    if to.is_dir():
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(to))
    _when_not_busy(lambda: path.replace(to))


def remove_tree(path: Path) -> None:
    """Removes whatever is there, read-only files and long paths too, and follows no link."""
    whole = os.path.abspath(path)  # noqa: PTH100
    if not whole.startswith(_VERBATIM):
        whole = _VERBATIM + (f"UNC{whole[1:]}" if whole.startswith("\\\\") else whole)
    _remove(Path(whole))


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        status = path.lstat()
        is_link = status.st_reparse_tag in _LINKS
        if not is_link and not status.st_mode & stat.S_IWRITE:
            path.chmod(stat.S_IWRITE)
        if is_link or not stat.S_ISDIR(status.st_mode):
            _when_not_busy(path.unlink)
            return
        for child in list(path.iterdir()):
            _remove(child)
        _when_not_busy(path.rmdir)


def _is_link(path: Path) -> bool:
    return os.path.lexists(path) and path.lstat().st_reparse_tag in _LINKS


def _when_not_busy(change: Callable[[], object]) -> None:
    """An open file cannot be replaced or removed, and a virus scanner opens every new one."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            change()
            return
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.ENOTEMPTY) or time.monotonic() > deadline:
                raise
        time.sleep(0.02)
