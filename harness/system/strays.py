"""Finds the processes that tests leave behind, even those that became daemons."""

import os
import random
import time
from contextlib import suppress

import psutil

_VARIABLE = "HARNESS_MARK"
# Linux has ignored this limit since 2.4. A child inherits it, though it clears its environment.
_LIMIT: int | None = getattr(psutil, "RLIMIT_LOCKS", None)
_ROUNDS = 200


class Mark:
    """Something that a process and all its descendants carry, and no other process does."""

    def __init__(self) -> None:
        self._number = random.SystemRandom().randrange(2**30, 2**31)
        self.variables = {_VARIABLE: str(self._number)}

    def apply(self, pid: int) -> None:
        """For a process that was started with `variables`, which cover it until now."""
        if _LIMIT is not None:
            with suppress(psutil.Error, OSError, ValueError):
                process = psutil.Process(pid)
                process.rlimit(_LIMIT, (self._number, process.rlimit(_LIMIT)[1]))

    def sweep(self) -> None:
        """Kills them all, and again if one was just starting another."""
        for _ in range(_ROUNDS):
            if not [pid for pid in psutil.pids() if pid != os.getpid() and self._kill(pid)]:
                return
            time.sleep(0.005)

    def _kill(self, pid: int) -> bool:
        with suppress(psutil.Error, OSError, ValueError):
            process = psutil.Process(pid)
            marked = _LIMIT is not None and process.rlimit(_LIMIT)[0] == self._number
            marked = marked or process.environ().get(_VARIABLE) == str(self._number)
            if marked and process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                return True
        return False
