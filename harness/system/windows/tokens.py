"""A jobserver's tokens, in a named semaphore."""

import ctypes
import sys
import uuid
from ctypes.wintypes import LONG

from harness.system.windows import api

assert sys.platform == "win32"

_NO_CEILING = 2**31 - 1


class Tokens:
    FIRST_MAKE = "4.2"
    """The version of GNU make that can draw on them."""

    def __init__(self, count: int) -> None:
        self.address = f"harness_jobs_{uuid.uuid4().hex}"
        self.descriptor: int | None = None
        """No event loop can wait for a semaphore."""
        self._handle = api.CreateSemaphore(None, count, _NO_CEILING, self.address)

    def take(self, most: int) -> int:
        """Takes what is free, without waiting. Returns how many that was."""
        taken = 0
        while taken < most and api.wait(self._handle, 0):
            taken += 1
        return taken

    def give(self, count: int) -> None:
        if count:
            api.ReleaseSemaphore(self._handle, count, None)

    def idle(self) -> int:
        now_and_most = (LONG * 2)()
        api.NtQuerySemaphore(self._handle, 0, now_and_most, ctypes.sizeof(now_and_most), None)
        return int(now_and_most[0])

    def wait(self, seconds: float) -> None:
        """Or until one is free."""
        if api.wait(self._handle, seconds):
            self.give(1)

    def close(self) -> None:
        api.CloseHandle(self._handle)
