"""Keeps a jobserver's tokens in a named semaphore."""

import ctypes
import sys
import uuid
from ctypes.wintypes import LONG

from harness.system.windows import api

assert sys.platform == "win32"

_NO_CEILING = 2**31 - 1


class JobserverTokens:
    """The tokens of a GNU jobserver, as the count of a named semaphore."""

    FIRST_MAKE = "4.2"
    """This is the first version of GNU make that can use this kind of jobserver."""

    def __init__(self, count: int) -> None:
        self.address = f"harness_jobs_{uuid.uuid4().hex}"
        self.descriptor: int | None = None
        """There is no descriptor, because an event loop cannot wait for a semaphore."""
        self._handle = api.CreateSemaphore(None, count, _NO_CEILING, self.address)

    def take(self, most: int) -> int:
        """Take up to `most` free tokens without waiting, and return how many were taken."""
        taken = 0
        while taken < most and api.wait(self._handle, 0):
            taken += 1
        return taken

    def give(self, count: int) -> None:
        """Put tokens into the pool."""
        if count:
            api.ReleaseSemaphore(self._handle, count, None)

    def repay(self, most: int) -> int:
        """Return 0, since no launcher lends its token on Windows."""
        return 0

    def idle(self) -> int:
        """Return the number of free tokens."""
        now_and_most = (LONG * 2)()
        api.NtQuerySemaphore(self._handle, 0, now_and_most, ctypes.sizeof(now_and_most), None)
        return int(now_and_most[0])

    def wait(self, seconds: float) -> None:
        """Wait until a token is free, for at most this long."""
        if api.wait(self._handle, seconds):
            self.give(1)

    def close(self) -> None:
        api.CloseHandle(self._handle)
