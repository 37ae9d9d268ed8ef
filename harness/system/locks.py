"""File locks, through which concurrent runs share build trees, GPUs and tests' resources."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

from harness.model.errors import RunStopped

if sys.platform == "win32":
    from harness.system.windows.files import LockFile
else:
    from harness.system.posix.files import LockFile

_RETRY_SECONDS = 0.02
# On Windows the first byte is the one that is locked, so the note starts after it.
_NOTE_OFFSET = 1


class LockHandle(LockFile):
    """One holder's handle on a lock file. Holders within one process exclude each other too."""

    def __init__(self, path: Path, held: ExitStack) -> None:
        try:
            super().__init__(path)
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            super().__init__(path)
        held.callback(self.close)

    def write(self, note: bytes) -> None:
        """Write a note into the lock file, for other holders to read."""
        os.lseek(self.fd, _NOTE_OFFSET, os.SEEK_SET)
        os.write(self.fd, note)

    def read(self, size: int) -> bytes:
        """Return the first `size` bytes of the note in the lock file."""
        os.lseek(self.fd, _NOTE_OFFSET, os.SEEK_SET)
        return os.read(self.fd, size)


def beside(directory: Path) -> Path:
    """Return the lock file for a directory that may be removed or replaced while it is locked."""
    return directory.with_name(f"{directory.name}.lock")


def try_lock(path: Path, held: ExitStack, *, shared: bool = False) -> bool:
    """Take the lock if it is free, and hold it until `held` closes. Tell whether it was free."""
    with ExitStack() as attempt:
        if taken := LockHandle(path, attempt).take(shared=shared):
            held.push(attempt.pop_all())
    return taken


@contextmanager
def hold(
    path: Path, stop: Event, *, shared: bool = False, on_wait: Callable[[], None] | None = None
) -> Iterator[None]:
    """Wait for the lock, and hold it during the block. Call `on_wait` once if it is not free."""
    with ExitStack() as held:
        while not try_lock(path, held, shared=shared):
            if on_wait:
                on_wait()
                on_wait = None
            if stop.wait(_RETRY_SECONDS):
                raise RunStopped
        yield
