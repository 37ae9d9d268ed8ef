"""File locks, links, copies and removals on Linux and macOS."""

import fcntl
import os
import resource
import shutil
import stat
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

assert sys.platform != "win32"

PROGRAM_SUFFIX = ""
_FICLONE = 0x40049409


class LockFile:
    """An open file that can be locked with `flock`."""

    def __init__(self, path: Path) -> None:
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)

    def take(self, *, shared: bool = False) -> bool:
        """Try to take the lock, instead of any held before, and tell whether that succeeded."""
        try:
            fcntl.flock(self.fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        """Release the lock, and close the file."""
        try:
            # Closing is not enough while a child that another thread is starting has a copy.
            fcntl.flock(self.fd, fcntl.LOCK_UN)
        finally:
            os.close(self.fd)


def allow_open_files(count: int) -> None:
    """Raise the limit on open files to `count`, as far as the system allows.

    The usual limit, 1,024 on Linux and 256 on macOS, is too low for many cores.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with suppress(ValueError, OSError):  # macOS has a ceiling below the hard limit.
            wanted = min(count, hard) if hard >= 0 else count
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def user_id() -> int | None:
    """Return the number by which a file's status shows that this user owns it."""
    return os.geteuid()


def real(path: Path) -> Path:
    """Resolve the path. On macOS, also give it the case that it has on disk, as CMake will."""
    path = path.resolve()
    if sys.platform == "darwin":
        known = next(each for each in (path, *path.parents) if os.path.lexists(each))
        with suppress(OSError), ExitStack() as held:
            held.callback(os.close, fd := os.open(known, os.O_RDONLY))
            spelt = fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0]
            path = Path(os.fsdecode(spelt), path.relative_to(known))
    return path


def status_of(entry: os.DirEntry[str]) -> os.stat_result:
    """Return a directory entry's status, without following a link."""
    return entry.stat(follow_symlinks=False)


def link_target(path: str | Path, status: os.stat_result) -> str:
    """Return a link's target as it is written, or "" if the path is not a link."""
    return os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""  # noqa: PTH115


def link(path: Path, target: str) -> None:
    """Create a symbolic link to a directory."""
    path.symlink_to(target)


def reflink(original: Path, copy: Path) -> bool:
    """Make a copy that shares the file's blocks. Tell whether the file system supports that."""
    if sys.platform == "linux":
        with original.open("rb") as reading, copy.open("wb") as writing, suppress(OSError):
            fcntl.ioctl(writing, _FICLONE, reading.fileno())
            return True
    return False


def clone(original: Path, copy: Path) -> None:
    """Copy a file's content, as a reflink where the file system supports that."""
    if not reflink(original, copy):
        shutil.copyfile(original, copy)


def move(path: Path, to: Path) -> None:
    """Rename the path atomically, replacing a file or link at the destination."""
    path.replace(to)


def remove_tree(path: Path) -> None:
    """Remove whatever is at the path, read-only directories too, without following links."""
    if path.is_symlink() or not path.is_dir():
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(0o700)
        for parent, directories, _ in os.walk(path):
            for directory in (Path(parent, name) for name in directories):
                if not directory.is_symlink():
                    directory.chmod(0o700)
        shutil.rmtree(path)
