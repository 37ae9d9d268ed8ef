"""Gives test processes their turns: cores, GPUs and locks, all at once or not at all.

Whatever asks for a turn is a coroutine on one event loop, so the scheduling of every cell
happens in one thread, and needs no lock of its own. Processes are followed in other threads.
"""

import asyncio
import heapq
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from threading import Event, Thread
from typing import Any, TypeVar

from harness.model.errors import Stopped
from harness.model.results import Device
from harness.system import gpus
from harness.system.files import allow_open_files, digest
from harness.system.locks import Lock, try_lock
from harness.system.slots import Slots
from harness.system.waiting import waiting, working

_T = TypeVar("_T")
# Other runs release their locks without telling us.
_RETRY_SECONDS = 0.02
_SHORT_OF_CORES = object()
_FILES_PER_PROCESS = 16
_OTHER_FILES = 256

Priority = tuple[float, ...]
"""The smallest goes first."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    cores: int = 1
    """For each worker, as are `gpus`."""
    workers: int = 1
    """It starts once there is room for half of them, with as many as there is room for."""
    serial: bool = False
    """No other test of the project may run beside it."""
    shared: tuple[str, ...] = ()
    """The names of locks, as are `exclusive`."""
    exclusive: tuple[str, ...] = ()
    devices: tuple[Device, ...] = ()
    gpus: int = 0
    processes_per_gpu: int = 1
    urgent: bool = False
    """Nothing after it starts while it waits."""


class _Presence:
    """A test's claim on the lock that all of a project's tests share.

    Each newcomer signs the lock's file, so a signature that lasts shows that none came.
    """

    def __init__(self, path: Path, held: ExitStack) -> None:
        self._lock = Lock(path, held)
        self._signature = os.urandom(8)
        self._first = False

    def take(self, *, serial: bool) -> bool:
        self._first = self._lock.take()
        if self._first:
            self._lock.write(self._signature)
        return self._first if serial else self._lock.take(shared=True)

    def begin(self) -> None:
        if not self._first:
            self._lock.write(self._signature)

    def is_solitary(self) -> bool:
        return self._first and self._lock.read(8) == self._signature


@dataclass(frozen=True, kw_only=True)
class Turn:
    workers: int
    gpus: list[str]
    """CUDA_VISIBLE_DEVICES for each worker."""
    is_solitary: Callable[[], bool]
    """Whether no other test of the project has run beside it, in any run on this host."""
    release: Callable[[], None]


@dataclass(order=True)
class _Request:
    priority: Priority
    number: int
    answer: "asyncio.Future[Turn]" = field(compare=False)


class Turns:
    def __init__(self, slots: Slots, lock_folder: Path, stop: Event) -> None:
        allow_open_files(_FILES_PER_PROCESS * slots.jobs + _OTHER_FILES)
        self.jobs = slots.jobs
        self._slots = slots
        self._folder = lock_folder
        self._stop = stop
        self._waiting: dict[Needs, list[_Request]] = {}
        self._numbers = count()
        self._cores = 0
        """Those that have been gathered for the first request in line."""
        self._next: asyncio.Handle | None = None
        self._workers = ThreadPoolExecutor(slots.jobs)
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Runs a coroutine that takes turns, from any other thread."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._workers.shutdown()

    async def take(self, needs: Needs, priority: Priority) -> Turn:
        """Raises Stopped once the run is ending."""
        request = _Request(priority, next(self._numbers), self._loop.create_future())
        heapq.heappush(self._waiting.setdefault(needs, []), request)
        self._look_again()
        with waiting():
            turn = await request.answer
        held = ExitStack()
        held.callback(turn.release)
        held.enter_context(working())
        return replace(turn, release=held.close)

    async def hold(self, name: str, held: ExitStack) -> None:
        """Wait for one of the project's locks, without any core, and keep it while `held` lasts."""
        with waiting():
            while not try_lock(self._folder / f"{digest(name)}.lock", held):
                if self._stop.is_set():
                    raise Stopped
                await asyncio.sleep(_RETRY_SECONDS)

    async def call(self, blocking: Callable[[], _T]) -> _T:
        return await self._loop.run_in_executor(self._workers, blocking)

    def _look_again(self, delay: float = 0) -> None:
        if self._next:
            self._next.cancel()
        loop = self._loop
        self._next = loop.call_later(delay, self._look) if delay else loop.call_soon(self._look)

    def _await_a_core(self) -> None:
        """Without a descriptor, one that a build gives back is found at the next retry."""
        if self._slots.descriptor is not None:
            self._loop.add_reader(self._slots.descriptor, self._look_again)

    def _look(self) -> None:
        if self._slots.descriptor is not None:
            self._loop.remove_reader(self._slots.descriptor)
        try:
            if self._stop.is_set():
                raise Stopped
            self._serve()
        except (Stopped, OSError) as error:
            for queue in self._waiting.values():
                for request in queue:
                    request.answer.set_exception(error)
            self._waiting.clear()
            self._serve()

    def _serve(self) -> None:
        """Serves one request, and then lets its maker ask again before the next is chosen."""
        if self._waiting:
            self._look_again(_RETRY_SECONDS)
        for needs, queue in sorted(self._waiting.items(), key=lambda entry: entry[1][0]):
            if not self._gather(1):
                self._await_a_core()
                return
            with ExitStack() as held:
                presence = _Presence(self._folder / "tests.lock", held)
                free = presence.take(serial=needs.serial) and self._lock(needs, held)
                turn = self._grant(needs, presence, held) if free else None
            if isinstance(turn, Turn):
                heapq.heappop(queue).answer.set_result(turn)
                if not queue:
                    del self._waiting[needs]
                self._look_again()
                return
            if turn is _SHORT_OF_CORES:
                self._await_a_core()
                return
            if needs.urgent:
                break
        self._slots.give(self._cores)
        self._cores = 0

    def _grant(self, needs: Needs, presence: _Presence, held: ExitStack) -> object:
        """A turn; or None; or _SHORT_OF_CORES, if what has been gathered is to be kept for it."""
        each, fewest = min(needs.cores, self.jobs), (needs.workers + 1) // 2
        self._gather(each * needs.workers)
        seats = _seats(needs, min(max(self._cores // each, fewest), needs.workers), held)
        if needs.gpus and len(seats) < fewest:
            return None
        workers = len(seats) or min(self._cores // each, needs.workers)
        if workers < fewest or self._cores < each * workers:
            # Smaller requests would starve it. But to hold most cores idle would cost more.
            return _SHORT_OF_CORES if 2 * each * fewest <= self.jobs + 1 or needs.urgent else None
        presence.begin()
        self._cores -= each * workers
        held.callback(self._release, each * workers)
        release = held.pop_all().close
        return Turn(workers=workers, gpus=seats, is_solitary=presence.is_solitary, release=release)

    def _gather(self, cores: int) -> bool:
        if self._cores < cores:
            self._cores += self._slots.take(cores - self._cores)
        return self._cores >= cores

    def _release(self, cores: int) -> None:
        self._slots.give(cores)
        self._look_again()

    def _lock(self, needs: Needs, held: ExitStack) -> bool:
        return all(
            try_lock(self._folder / f"{digest(name)}.lock", held, shared=name in needs.shared)
            for name in (*needs.exclusive, *needs.shared)
        )


def _seats(needs: Needs, most: int, held: ExitStack) -> list[str]:
    seats: list[str] = []
    while needs.gpus and len(seats) < most:
        if not (seat := gpus.try_take(needs.devices, needs.gpus, needs.processes_per_gpu, held)):
            break
        seats.append(seat)
    return seats


async def together(work: Iterable[Awaitable[_T]]) -> list[_T]:
    """Waits for all, even if one raises, so that no process outlives the hold on its tree."""
    tasks = [asyncio.ensure_future(each) for each in work]
    if tasks:
        await asyncio.wait(tasks)
    if errors := [error for task in tasks if (error := task.exception())]:
        raise min(errors, key=lambda error: isinstance(error, Stopped))
    return [task.result() for task in tasks]
