"""Finds the processes that tests, or a killed harness, leave behind, even daemons."""

import os
import random
import resource
import sys
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from threading import Condition

import psutil

assert sys.platform != "win32"

VARIABLE = "HARNESS_MARK"
# Linux has ignored this limit since 2.4. A child inherits it, though it clears its environment.
_LIMIT: int | None = getattr(psutil, "RLIMIT_LOCKS", None)
_ROUNDS = 200
_MARKS_EACH = 2**24
_serials = count()

OWNER = random.SystemRandom().randrange(2**30, 2**31)
"""Stands for this process. Each of its marks begins with it."""


class Mark:
    """Something that a process and all its descendants carry, and no other process does."""

    def __init__(self) -> None:
        self.number = OWNER * _MARKS_EACH + next(_serials) % _MARKS_EACH
        self.variables = {VARIABLE: str(self.number)}
        self._adopted: list[psutil.Process] = []

    def adopt(self, group: int) -> None:
        """Notes who is left in a group. macOS hides the environment of its own programs."""
        if _LIMIT is None:
            with suppress(OSError):
                os.killpg(group, 0)  # Most are empty, which spares the search.
                for pid in psutil.pids():
                    with suppress(psutil.Error, OSError):
                        self._adopted += [psutil.Process(pid)] if os.getpgid(pid) == group else []

    def is_in_use(self) -> bool:
        """Tell whether a process that carries it is still running."""
        if any(each.is_running() for each in self._adopted):
            return True
        return any(_marked(pid, [self.number]) for pid in psutil.pids() if pid != os.getpid())

    def sweep(self) -> None:
        while self._adopted:
            _kill_tree(self._adopted.pop())
        _sweep([self.number])


PLAIN = Mark()
"""For the children that need none of their own."""


def sweep_after(owner: int) -> None:
    """Kills all that a process which has died had started."""
    _sweep(range(owner * _MARKS_EACH, (owner + 1) * _MARKS_EACH))


def _sweep(numbers: Container[int]) -> None:
    """Again, if one was just starting another."""
    for _ in range(_ROUNDS):
        if not [pid for pid in psutil.pids() if pid != os.getpid() and _kill(pid, numbers)]:
            return
        time.sleep(0.005)


def _kill(pid: int, numbers: Container[int]) -> bool:
    with suppress(psutil.Error, OSError):
        if process := _marked(pid, numbers):
            (_kill_tree if _LIMIT is None else psutil.Process.kill)(process)
            return True
    return False


def _marked(pid: int, numbers: Container[int]) -> psutil.Process | None:
    """Return the process, if it is alive and carries one of these marks."""
    with suppress(psutil.Error, OSError, ValueError):
        process = psutil.Process(pid)
        marked = False
        if sys.platform == "linux" and _LIMIT is not None:
            marked = process.rlimit(_LIMIT)[0] in numbers
        marked = marked or int(process.environ().get(VARIABLE, 0)) in numbers
        if marked and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def _kill_tree(top: psutil.Process) -> None:
    family = [top]
    while family:
        with suppress(psutil.Error):
            parent = family.pop()
            family += parent.children()
            parent.kill()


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


def shed(pid: int) -> None:
    """Takes from a child the mark that this process has from a harness above it."""
    if sys.platform == "linux" and _LIMIT is not None:
        with suppress(OSError, ValueError):
            resource.prlimit(pid, _LIMIT, (resource.getrlimit(_LIMIT)[1],) * 2)


bearing = _Bearer()
