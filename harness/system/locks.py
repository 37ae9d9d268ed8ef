"""File locks, through which runs side by side share build trees, GPUs and tests' resources."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

from harness.model.errors import Stopped

_RETRY_SECONDS = 0.02


class Lock:
    """One holder's claim on a file. Holders within one process exclude each other too."""

    def __init__(self, path: Path, held: ExitStack) -> None:
        try:
            self.fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        held.callback(os.close, self.fd)
        # Closing is not enough while a child that another thread is starting has a copy.
        held.callback(fcntl.flock, self.fd, fcntl.LOCK_UN)

    def take(self, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(self.fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def beside(folder: Path) -> Path:
    """The lock of a folder that is removed or replaced while the lock is held."""
    return folder.with_name(f"{folder.name}.lock")


def try_lock(path: Path, held: ExitStack, *, shared: bool = False) -> bool:
    """Takes the lock if it is free, until `held` closes."""
    with ExitStack() as attempt:
        if taken := Lock(path, attempt).take(shared=shared):
            held.push(attempt.pop_all())
    return taken


@contextmanager
def hold(
    path: Path, stop: Event, *, shared: bool = False, on_wait: Callable[[], None] | None = None
) -> Iterator[None]:
    with ExitStack() as held:
        while not try_lock(path, held, shared=shared):
            if on_wait:
                on_wait()
                on_wait = None
            if stop.wait(_RETRY_SECONDS):
                raise Stopped
        yield
