"""Keeps two cells from using a fixture at once, if it lives outside their directories."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from harness.scheduler.resources import ResourceScheduler
from harness.system.orphans import ProcessTag
from harness.testing.files.snapshot import CLOCK_SECONDS, FileSnapshot
from harness.testing.scheduling.gate import RecheckLock


class FixtureLock:
    """One cell's hold on the lock for set-ups, which all of a project's runs on a host share.

    A server's port or a container's name is in use from the set-up until the clean-up. So a cell
    takes the lock for each set-up, and keeps it to the end if the set-up left such a thing.
    """

    def __init__(
        self, scheduler: ResourceScheduler, files: FileSnapshot, gate: RecheckLock
    ) -> None:
        self.mark = ProcessTag()
        """This tags the processes of set-ups."""
        self.is_external = False
        """If true, a fixture has a part that restoring the cell's files would not undo."""
        self._scheduler = scheduler
        self._files = files
        self._gate = gate
        self._held = ExitStack()
        self._setting_up = 0
        self._was_used = False
        self._entering = asyncio.Lock()

    @asynccontextmanager
    async def setting_up(self, *, has_cleanup: bool) -> AsyncIterator[None]:
        """Hold the lock during a set-up, and keep it if the set-up acted outside the cell."""
        async with self._entering:
            if not (self._setting_up or self.is_external):
                with self._gate.expecting():
                    await self._scheduler.hold("fixtures", self._held)
            self._setting_up += 1
            self._was_used = True
        started = time.time() - CLOCK_SECONDS
        try:
            yield
            with self._gate.expecting():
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
        return has_cleanup and max(self._files.times_of_changes(), default=0.0) < started

    def close(self) -> None:
        """End what the set-ups have left running, and then let another cell set up."""
        if self._was_used:
            self.mark.kill_all()
        self._held.close()
