"""Keeps a jobserver's tokens in a named pipe."""

import fcntl
import os
import select
import sys
import tempfile
import termios
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.launcher.compile_lock import JOBSERVER_PIPE, OWED_TOKEN
from harness.system.tempdirs import scratch_dir

assert sys.platform != "win32"


class JobserverTokens:
    """The tokens of a GNU jobserver, as bytes in a named pipe."""

    FIRST_MAKE = "4.4"
    """This is the first version of GNU make that can use this kind of jobserver."""

    def __init__(self, count: int) -> None:
        # MAKEFLAGS is split at spaces, and has no way to quote a path.
        parent = Path("/tmp") if " " in tempfile.gettempdir() else None
        self._held = ExitStack()
        self._pipe = pipe = self._held.enter_context(scratch_dir(parent)) / JOBSERVER_PIPE
        os.mkfifo(pipe)
        self._fd = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        self.address = f"fifo:{pipe}"
        self.descriptor: int | None = self._fd
        """This descriptor is readable while a token is free."""
        self.give(count)

    def take(self, most: int) -> int:
        """Take up to `most` free tokens without waiting, and return how many were taken."""
        with suppress(BlockingIOError):
            return len(os.read(self._fd, most))
        return 0

    def give(self, count: int) -> None:
        """Put tokens into the pool."""
        os.write(self._fd, b"+" * count)

    def repay(self, most: int) -> int:
        """Hand up to `most` tokens to the launchers that have lent theirs. Return how many."""
        paid = 0
        for claim in [*self._pipe.parent.glob(f"*{OWED_TOKEN}")][:most]:
            with suppress(FileNotFoundError):
                claim.unlink()
                paid += 1
        return paid

    def idle(self) -> int:
        """Return the number of free tokens."""
        return int.from_bytes(fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)), sys.byteorder)

    def wait(self, seconds: float) -> None:
        """Wait until a token is free, for at most this long."""
        freed = select.poll()
        freed.register(self._fd, select.POLLIN)
        freed.poll(1000 * seconds)

    def close(self) -> None:
        os.close(self._fd)
        self._held.close()
