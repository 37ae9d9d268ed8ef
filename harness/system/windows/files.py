"""File locks, links, copies and removals on Windows."""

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
_FAIL_IMMEDIATELY, _EXCLUSIVE = 0x1, 0x2
_LOCK_VIOLATION = 33
_BEYOND_ANY_TEXT = 2**30
_LINKS = (stat.IO_REPARSE_TAG_SYMLINK, stat.IO_REPARSE_TAG_MOUNT_POINT)
_VERBATIM = "\\\\?\\"
_BUSY_SECONDS = 5.0


class _Overlapped(ctypes.Structure):
    """The OVERLAPPED structure, which gives the offset of the byte to lock."""

    _fields_ = (("internal", LPVOID * 2), ("offset", DWORD), ("high", DWORD), ("event", LPVOID))


class LockFile:
    """An open file of which one byte can be locked. Nobody else can write that byte.

    In a `.lock` file it is the first byte, as for filelock. In other files it lies beyond the text.
    """

    def __init__(self, path: Path) -> None:
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_BINARY, 0o666)
        self._handle = msvcrt.get_osfhandle(self.fd)
        self._locked_byte = _Overlapped(offset=0 if path.suffix == ".lock" else _BEYOND_ANY_TEXT)
        self._is_held = False

    def take(self, *, shared: bool = False) -> bool:
        """Try to take the lock, instead of any held before, and tell whether that succeeded."""
        self._release()
        flags = _FAIL_IMMEDIATELY if shared else _FAIL_IMMEDIATELY | _EXCLUSIVE
        try:
            api.LockFileEx(self._handle, flags, 0, 1, 0, ctypes.byref(self._locked_byte))
        except OSError as error:
            if error.winerror != _LOCK_VIOLATION:
                raise
        else:
            self._is_held = True
        return self._is_held

    def close(self) -> None:
        """Release the lock, and close the file."""
        try:
            self._release()  # If the file is only closed, Windows may be slow to unlock it.
        finally:
            os.close(self.fd)

    def _release(self) -> None:
        if self._is_held:
            self._is_held = False
            api.UnlockFileEx(self._handle, 0, 1, 0, ctypes.byref(self._locked_byte))


def allow_open_files(count: int) -> None:
    """Do nothing: the C runtime allows 8,192 open files, and that cannot be raised."""


def real(path: Path) -> Path:
    """Resolve the path, which also gives it the case that it has on disk."""
    return path.resolve()


def status_of(entry: os.DirEntry[str]) -> os.stat_result:
    """Return a directory entry's status. The cached one has no inode, and may be out of date."""
    return os.lstat(entry.path)


def link_target(path: str | Path, status: os.stat_result) -> str:
    """Return the target of a link or junction, or "" if the path is neither."""
    is_link = status.st_reparse_tag in _LINKS
    return os.readlink(path).removeprefix(_VERBATIM) if is_link else ""  # noqa: PTH115


def link(path: Path, target: str) -> None:
    """Link to a directory. Use a junction if the privilege for a symbolic link is missing."""
    try:
        path.symlink_to(target, target_is_directory=True)
    except OSError:
        _winapi.CreateJunction(str((path.parent / target).absolute()), str(path))
    if not os.path.lexists(path):  # Wine reports success without making the link.
        raise OSError(errno.EPERM, "This file system has no links", str(path))


def user_id() -> int | None:
    """Return None, since a file's status does not name its owner here."""
    return None


def reflink(original: Path, copy: Path) -> bool:
    """Return False, since no copy that shares a file's blocks is made here."""
    return False


def clone(original: Path, copy: Path) -> None:
    """Copy a file's content."""
    shutil.copyfile(original, copy)


def move(path: Path, to: Path) -> None:
    """Rename the path, replacing a file or link at the destination."""
    if _is_link(to):
        to.unlink()  # A link to a directory cannot be replaced.
    if to.is_dir():
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(to))
    _when_not_busy(lambda: path.replace(to))


def remove_tree(path: Path) -> None:
    """Remove whatever is at the path, even if read-only or long, without following links."""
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
    """Retry a change while a file is open elsewhere. A virus scanner opens every new file."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            change()
            return
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.ENOTEMPTY) or time.monotonic() > deadline:
                raise
        time.sleep(0.02)
