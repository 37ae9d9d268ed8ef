"""The locks that keep a cell's tests apart from its experiments and from other cells' fixtures."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from harness.scheduler.resources import ResourceScheduler
from harness.system.orphans import ProcessTag
from harness.testing.files.snapshot import CLOCK_SECONDS, FileSnapshot

_T = TypeVar("_T")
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

    async def admit(self, take: Callable[[], Awaitable[_T]], held: ExitStack) -> _T:
        """Return a lease that was granted while no experiment ran. Closing `held` releases it."""
        with self.expecting():
            while True:
                await self._open.wait()
                lease = await take()
                if self._open.is_set():
                    self._running += 1
                    held.callback(self._leave)
                    return lease
                held.close()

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


@dataclass(eq=False)
class CTestFixtureLock:
    """One cell's hold on the lock for set-ups, which all of a project's runs on a host share.

    A server's port or a container's name is in use from the set-up until the clean-up. So a cell
    takes the lock for each set-up, and keeps it to the end if the set-up left such a thing.
    """

    scheduler: ResourceScheduler
    files: FileSnapshot
    gate: RecheckLock

    def __post_init__(self) -> None:
        self.mark = ProcessTag()
        """This tags the processes of set-ups."""
        self.is_external = False
        """If true, a fixture has a part that restoring the cell's files would not undo."""
        self._held = ExitStack()
        self._setting_up = 0
        self._was_used = False
        self._entering = asyncio.Lock()

    @asynccontextmanager
    async def setting_up(self, *, has_cleanup: bool) -> AsyncIterator[None]:
        """Hold the lock during a set-up, and keep it if the set-up acted outside the cell."""
        async with self._entering:
            if not (self._setting_up or self.is_external):
                with self.gate.expecting():
                    await self.scheduler.hold("fixtures", self._held)
            self._setting_up += 1
            self._was_used = True
        started = time.time() - CLOCK_SECONDS
        try:
            yield
            with self.gate.expecting():
                is_external = await asyncio.to_thread(self._is_external, started, has_cleanup)
            self.is_external |= is_external
        finally:
            self._setting_up -= 1
            if not (self._setting_up or self.is_external):
                self._held.close()

    def _is_external(self, started: float, has_cleanup: bool) -> bool:
        """Return whether a set-up acted outside the cell's directory.

        It did if it left a process, or if it has a clean-up but wrote none of the cell's files.
        """
        if self.mark.is_in_use():
            return True
        return has_cleanup and max(self.files.times_of_changes(), default=0.0) < started

    def close(self) -> None:
        """End what the set-ups have left running, and then let another cell set up."""
        if self._was_used:
            self.mark.kill_all()
        self._held.close()
