"""Finds the processes that tests leave behind, even those that became daemons."""

import os
import random
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Condition

import psutil

assert sys.platform != "win32"

_VARIABLE = "HARNESS_MARK"
# Linux has ignored this limit since 2.4. A child inherits it, though it clears its environment.
_LIMIT: int | None = getattr(psutil, "RLIMIT_LOCKS", None)
_ROUNDS = 200


class Mark:
    """Something that a process and all its descendants carry, and no other process does."""

    def __init__(self) -> None:
        self.number = random.SystemRandom().randrange(2**30, 2**31)
        self.variables = {_VARIABLE: str(self.number)}
        self._adopted: list[psutil.Process] = []

    def adopt(self, group: int) -> None:
        """Notes who is left in a group. macOS hides the environment of its own programs."""
        if _LIMIT is None:
            with suppress(OSError):
                os.killpg(group, 0)  # Most are empty, which spares the search.
                for pid in psutil.pids():
                    with suppress(psutil.Error, OSError):
                        self._adopted += [psutil.Process(pid)] if os.getpgid(pid) == group else []

    def sweep(self) -> None:
        """Kills them all, and again if one was just starting another."""
        while self._adopted:
            with suppress(psutil.Error):
                parent = self._adopted.pop()
                self._adopted += parent.children()
                parent.kill()
        for _ in range(_ROUNDS):
            if not [pid for pid in psutil.pids() if pid != os.getpid() and self._kill(pid)]:
                return
            time.sleep(0.005)

    def _kill(self, pid: int) -> bool:
        with suppress(psutil.Error, OSError, ValueError):
            process = psutil.Process(pid)
            marked = False
            if sys.platform == "linux" and _LIMIT is not None:
                marked = process.rlimit(_LIMIT)[0] == self.number
            marked = marked or process.environ().get(_VARIABLE) == str(self.number)
            if marked and process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                return True
        return False


class _Bearer:
    """This process, which bears a mark while it starts a child that is to inherit it.

    Marking the child afterwards would be too late for a daemon that it forks at once. A limit
    belongs to all threads, so only children with the same mark start side by side.
    """

    def __init__(self) -> None:
        self._changed = Condition()
        self._mark: Mark | None = None
        self._starting = 0
        self._own = resource.getrlimit(_LIMIT) if _LIMIT is not None else (0, 0)

    @contextmanager
    def __call__(self, mark: Mark | None) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._starting or self._mark is mark)
            self._bear(mark)
            self._starting += 1
        try:
            yield
        finally:
            with self._changed:
                self._starting -= 1
                if not self._starting:
                    self._bear(None)
                    self._changed.notify_all()

    def _bear(self, mark: Mark | None) -> None:
        if _LIMIT is not None and mark is not self._mark:
            with suppress(OSError, ValueError):
                resource.setrlimit(_LIMIT, (mark.number, self._own[1]) if mark else self._own)
        self._mark = mark


bearing = _Bearer()
