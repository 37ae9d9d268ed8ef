"""Keeps a cell's tests from running while an experiment changes the cell's files."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from harness.testing.scheduling.lease import TestProcessLease

# The next test asks for its lease within so many steps of the event loop after the last one ended.
_STEPS_TO_ASK = 30


class RecheckLock:
    """A lock that the cell's test processes share, and that an experiment holds alone."""

    def __init__(self) -> None:
        self._open = asyncio.Event()
        self._open.set()
        self._changed = asyncio.Event()
        self._waiting = 0
        self._running = 0

    async def admit(self, take: Callable[[], Awaitable[TestProcessLease]]) -> TestProcessLease:
        """Return a lease that was granted while the gate was open."""
        with self.expecting():
            while True:
                await self._open.wait()
                lease = await take()
                if self._open.is_set():
                    self._running += 1
                    lease.held.callback(self._leave)
                    return lease
                lease.release()

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Mark a block after which a test is going to run, so that experiments wait for it."""
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1
            self._changed.set()

    def _leave(self) -> None:
        self._running -= 1
        self._changed.set()

    @asynccontextmanager
    async def closed(self, *, at_once: bool) -> AsyncIterator[None]:
        """Wait until no test runs. Unless `at_once`, those that are ready to run go first."""
        if at_once:
            self._open.clear()
        try:
            while True:
                self._changed.clear()
                for _ in range(_STEPS_TO_ASK):
                    if is_busy := self._running or (self._waiting and not at_once):
                        break
                    await asyncio.sleep(0)
                if not (is_busy or self._running):
                    break
                await self._changed.wait()
            self._open.clear()
            yield
        finally:
            self._open.set()
