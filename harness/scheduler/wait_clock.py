"""Measures how long a cell is held up because other cells have the cores.

A cell waits while it has asked for cores and holds none. The clock is a context variable, so the
schedulers find it in the cell's thread and in every coroutine that this thread starts. Only one of
those runs at a time. Nothing is measured outside a cell.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from harness.model.results import ResourceWait

_T = TypeVar("_T")
# A request that is granted at once still takes a moment, which is not a wait.
_SHORTEST_SECONDS = 0.002
_MOST_WAITS = 100


class WaitClock:
    """Records the periods in which one cell waited for cores."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._asking = self._working = 0
        self._origin = now()
        self._since: float | None = None
        self._waits: list[ResourceWait] = []

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Make `waiting` and `working` report to this clock during the block."""
        token = _CLOCK.set(self)
        try:
            yield
        finally:
            _CLOCK.reset(token)

    def count(self, *, asking: int = 0, working: int = 0) -> None:
        """Add to the number of requests that are waiting, and of those that hold cores."""
        self._asking += asking
        self._working += working
        if self._asking and not self._working:
            self._since = self._now() if self._since is None else self._since
        elif self._since is not None:
            if (seconds := self._now() - self._since) >= _SHORTEST_SECONDS:
                self._waits.append(ResourceWait(start=self._since - self._origin, seconds=seconds))
            self._since = None

    def collect(self) -> tuple[ResourceWait, ...]:
        """Return the waits since the last call, timed from that call.

        If there are many, neighbours are joined. Their sum stays the same.
        """
        waits, self._waits, self._origin = self._waits, [], self._now()
        size = math.ceil(len(waits) / _MOST_WAITS) or 1
        groups = (waits[start : start + size] for start in range(0, len(waits), size))
        joined = ((group[0].start, sum(wait.seconds for wait in group)) for group in groups)
        return tuple(
            ResourceWait(start=round(start, 3), seconds=round(seconds, 3))
            for start, seconds in joined
        )


_CLOCK: ContextVar[WaitClock | None] = ContextVar("clock", default=None)


def waiting() -> AbstractContextManager[None]:
    """Mark a block in which the cell asks for cores."""
    return _counted(asking=1, working=0)


def working() -> AbstractContextManager[None]:
    """Mark a block in which the cell holds cores, while it may be asking for more."""
    return _counted(asking=0, working=1)


@contextmanager
def timed_entry(manager: AbstractContextManager[_T]) -> Iterator[_T]:
    """Enter `manager`, and count the time that it takes to enter as waiting."""
    with ExitStack() as held:
        with waiting():
            value = held.enter_context(manager)
        yield value


@contextmanager
def _counted(*, asking: int, working: int) -> Iterator[None]:
    clock = _CLOCK.get() or WaitClock()
    clock.count(asking=asking, working=working)
    try:
        yield
    finally:
        clock.count(asking=-asking, working=-working)
