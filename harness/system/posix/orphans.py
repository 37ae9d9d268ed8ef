"""Finds and kills the processes that tests or a killed harness leave behind, by a tag."""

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
# The tag is also kept in this resource limit, which Linux has ignored since 2.4. A child inherits
# it even if it clears its environment.
_LIMIT: int | None = getattr(psutil, "RLIMIT_LOCKS", None)
_MOST_ROUNDS = 200
_TAGS_PER_OWNER = 2**24
_serials = count()

OWNER = random.SystemRandom().randrange(2**30, 2**31)
"""This number identifies this process. Each of its tags is derived from it."""


class ProcessTag:
    """A tag that a process and all its descendants carry, by which they can be found and killed."""

    def __init__(self) -> None:
        self.number = OWNER * _TAGS_PER_OWNER + next(_serials) % _TAGS_PER_OWNER
        self.variables = {VARIABLE: str(self.number)}
        self._adopted: list[psutil.Process] = []

    def adopt(self, group: int) -> None:
        """Remember who is left in a process group. macOS hides its own programs' environments."""
        if _LIMIT is None:
            with suppress(OSError):
                os.killpg(group, 0)  # Most groups are empty, and then this skips the search.
                for pid in psutil.pids():
                    with suppress(psutil.Error, OSError):
                        self._adopted += [psutil.Process(pid)] if os.getpgid(pid) == group else []

    def is_in_use(self) -> bool:
        """Tell whether a process with this tag is still running."""
        return any(each.is_running() for each in self._adopted) or any(_tagged([self.number]))

    def kill_all(self) -> None:
        """Kill every process with this tag."""
        while self._adopted:
            _kill_tree(self._adopted.pop())
        _kill_tagged([self.number])


DEFAULT_TAG = ProcessTag()
"""Children that need no tag of their own get this one."""


def kill_orphans_of(owner: int) -> None:
    """Kill every process that was started by the dead harness with this owner number."""
    _kill_tagged(range(owner * _TAGS_PER_OWNER, (owner + 1) * _TAGS_PER_OWNER))


def _kill_tagged(numbers: Container[int]) -> None:
    """Kill every process with one of these tags. Repeat, since one may be starting another."""
    for _ in range(_MOST_ROUNDS):
        if not [process for process in _tagged(numbers) if _kill(process)]:
            return
        time.sleep(0.005)


def _kill(process: psutil.Process) -> bool:
    with suppress(psutil.Error, OSError):
        (_kill_tree if _LIMIT is None else psutil.Process.kill)(process)
        return True
    return False


def _tagged(numbers: Container[int]) -> Iterator[psutil.Process]:
    """Yield each other process that is alive and carries one of these tags."""
    for pid in (pid for pid in psutil.pids() if pid != os.getpid()):
        with suppress(psutil.Error, OSError, ValueError):
            process = psutil.Process(pid)
            tagged = False
            if sys.platform == "linux" and _LIMIT is not None:
                tagged = process.rlimit(_LIMIT)[0] in numbers
            tagged = tagged or int(process.environ().get(VARIABLE, 0)) in numbers
            if tagged and process.status() != psutil.STATUS_ZOMBIE:
                yield process


def _kill_tree(top: psutil.Process) -> None:
    family = [top]
    while family:
        with suppress(psutil.Error):
            parent = family.pop()
            family += parent.children()
            parent.kill()


class _OwnProcessTagger:
    """A context manager that tags this process while it starts a child, which inherits the tag.

    Tagging the child afterwards would be too late for a daemon that it forks at once. A resource
    limit belongs to all threads, so only children with the same tag can start at the same time.
    """

    def __init__(self) -> None:
        self._changed = Condition()
        self._tag: ProcessTag | None = None
        self._starting = 0
        self._own = resource.getrlimit(_LIMIT) if _LIMIT is not None else (0, 0)

    @contextmanager
    def __call__(self, tag: ProcessTag | None) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._starting or self._tag is tag)
            self._set_tag(tag)
            self._starting += 1
        try:
            yield
        finally:
            with self._changed:
                self._starting -= 1
                if not self._starting:
                    self._set_tag(None)
                    self._changed.notify_all()

    def _set_tag(self, tag: ProcessTag | None) -> None:
        if _LIMIT is not None and tag is not self._tag:
            with suppress(OSError, ValueError):
                resource.setrlimit(_LIMIT, (tag.number, self._own[1]) if tag else self._own)
        self._tag = tag


def remove_tag(pid: int) -> None:
    """Remove from a child the tag that this process inherited from an outer harness."""
    if sys.platform == "linux" and _LIMIT is not None:
        with suppress(OSError, ValueError):
            resource.prlimit(pid, _LIMIT, (resource.getrlimit(_LIMIT)[1],) * 2)


tagging_children = _OwnProcessTagger()
