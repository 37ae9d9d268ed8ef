"""A jobserver's tokens, in a named pipe."""

import fcntl
import os
import select
import sys
import tempfile
import termios
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.system.scratch import scratch_folder

assert sys.platform != "win32"


class Tokens:
    FIRST_MAKE = "4.4"
    """The version of GNU make that can draw on them."""

    def __init__(self, count: int) -> None:
        # MAKEFLAGS is split at spaces, and has no way to quote a path.
        parent = Path("/tmp") if " " in tempfile.gettempdir() else None
        self._held = ExitStack()
        pipe = self._held.enter_context(scratch_folder(parent)) / "jobs"
        os.mkfifo(pipe)
        self._fd = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        self.address = f"fifo:{pipe}"
        self.descriptor: int | None = self._fd
        """Readable while a token is free."""
        self.give(count)

    def take(self, most: int) -> int:
        """Takes what is free, without waiting. Returns how many that was."""
        with suppress(BlockingIOError):
            return len(os.read(self._fd, most))
        return 0

    def give(self, count: int) -> None:
        os.write(self._fd, b"+" * count)

    def idle(self) -> int:
        return int.from_bytes(fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)), sys.byteorder)

    def wait(self, seconds: float) -> None:
        """Or until one is free."""
        freed = select.poll()
        freed.register(self._fd, select.POLLIN)
        freed.poll(1000 * seconds)

    def close(self) -> None:
        os.close(self._fd)
        self._held.close()
