"""Keeps two cells from having a fixture at the same time, if it lives outside their folders."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from harness.system.strays import Mark
from harness.system.turns import Turns
from harness.testing.gate import Gate
from harness.testing.recheck.files import FileSnapshot

_CLOCK_SECONDS = 0.02


class FixtureGuard:
    """One cell's hold on the lock for set-ups, which all of a project's runs on a host share.

    A server's port or a container's name is in use from the set-up until the clean-up. So a cell
    takes the lock for each set-up, and keeps it to the end if the set-up left such a thing.
    """

    def __init__(self, turns: Turns, files: FileSnapshot, gate: Gate) -> None:
        self.mark = Mark()
        """For the processes of set-ups."""
        self.is_external = False
        """A fixture has a part that restoring the cell's files would not take back."""
        self._turns = turns
        self._files = files
        self._gate = gate
        self._held = ExitStack()
        self._setting_up = 0
        self._was_used = False
        self._entering = asyncio.Lock()

    @asynccontextmanager
    async def setting_up(self, *, has_cleanup: bool) -> AsyncIterator[None]:
        async with self._entering:
            if not (self._setting_up or self.is_external):
                with self._gate.expecting():
                    await self._turns.hold("fixtures", self._held)
            self._setting_up += 1
            self._was_used = True
        started = time.time() - _CLOCK_SECONDS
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
        """A set-up that needs cleaning up, and wrote none of the cell's files, acted elsewhere."""
        if self.mark.is_in_use():
            return True
        return has_cleanup and max(self._files.times_of_changes(), default=0.0) < started

    def close(self) -> None:
        """End what the set-ups have left running, and then let another cell set up."""
        if self._was_used:
            self.mark.kill_all()
        self._held.close()
