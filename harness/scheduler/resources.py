"""Schedules test processes: each gets its cores, GPUs and locks all at once, or waits.

Every request comes from a coroutine on one event loop, so the tests of all cells are scheduled in
one thread, and the scheduler needs no lock of its own. Other threads follow the processes.
"""

import asyncio
import heapq
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path
from threading import Event, Thread
from typing import Any, TypeVar

from harness.model.errors import RunStopped
from harness.model.results import GpuDevice
from harness.scheduler.gpus import GpuAllocator, GpuClaim, GpuPlace, processes_that_fit
from harness.scheduler.jobserver import Jobserver
from harness.scheduler.signed_lock import SignedLock
from harness.scheduler.wait_clock import waiting, working
from harness.system.files import allow_open_files, digest
from harness.system.locks import try_lock

_T = TypeVar("_T")
# Other runs release their locks without any notice, so they are polled.
_RETRY_SECONDS = 0.02
_SHORT_OF_CORES = object()
_FILES_PER_PROCESS = 16
_OTHER_FILES = 256

Priority = tuple[float, ...]
"""The request with the smallest priority is served first."""


@dataclass(frozen=True, kw_only=True)
class SchedulerRequest:
    """The cores, GPUs and locks that a test process needs before it can start."""

    cores: int = 1
    """Each worker needs this many cores, and `gpus` GPUs."""
    workers: int = 1
    """The process starts once half of its workers fit, with as many as fit."""
    serial: bool = False
    """If true, no other test of the project may run at the same time."""
    shared: tuple[str, ...] = ()
    """These name the locks to share, and `exclusive` names those to hold alone."""
    exclusive: tuple[str, ...] = ()
    devices: tuple[GpuDevice, ...] = ()
    gpus: int = 0
    processes_per_gpu: int | None = 1
    """With None, the claim that comes with the request says how much of a GPU it takes."""
    urgent: bool = False
    """If true, no request of lower priority is granted while this one waits."""


@dataclass(frozen=True, kw_only=True)
class SchedulerGrant:
    """The resources that the scheduler has granted to one test process, until it releases them."""

    workers: int
    gpus: list[str]
    """Each worker gets one of these as its CUDA_VISIBLE_DEVICES."""
    is_solitary: Callable[[], bool]
    """This tells whether it has run with no other test of the project, in any run on this host."""
    has_shared_gpu: Callable[[], bool]
    """This tells whether another process, of any run, has had one of its GPUs at the same time."""
    release: Callable[[], None]


@dataclass(order=True)
class _QueuedRequest:
    """A request that waits in the scheduler's queue, ordered by priority and then by arrival."""

    priority: Priority
    number: int
    answer: "asyncio.Future[SchedulerGrant]" = field(compare=False)
    claim: GpuClaim | None = field(compare=False)


class ResourceScheduler:
    """Grants cores, GPUs and locks to test processes by priority, on its own event loop."""

    def __init__(self, jobserver: Jobserver, lock_dir: Path, stop: Event) -> None:
        allow_open_files(_FILES_PER_PROCESS * jobserver.jobs + _OTHER_FILES)
        self.jobs = jobserver.jobs
        self._jobserver = jobserver
        self._directory = lock_dir
        self._stop = stop
        self._waiting: dict[SchedulerRequest, list[_QueuedRequest]] = {}
        self._numbers = count()
        self._gpus = GpuAllocator()
        self._cores = 0
        """This many cores have been gathered for the first request in the queue."""
        self._next_dispatch: asyncio.Handle | None = None
        self._workers = ThreadPoolExecutor(jobserver.jobs)
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run a coroutine on the scheduler's loop, from any other thread, and return its result."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def close(self) -> None:
        """Stop the event loop and its threads."""
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._workers.shutdown()

    async def take(
        self, needs: SchedulerRequest, priority: Priority, claim: GpuClaim | None = None
    ) -> SchedulerGrant:
        """Wait until the resources are granted. Raise RunStopped once the run is ending."""
        request = _QueuedRequest(priority, next(self._numbers), self._loop.create_future(), claim)
        heapq.heappush(self._waiting.setdefault(needs, []), request)
        self._dispatch_soon()
        with waiting():
            grant = await request.answer
        held = ExitStack()
        held.callback(grant.release)
        held.enter_context(working())
        return replace(grant, release=held.close)

    @contextmanager
    def holding(self, needs: SchedulerRequest, priority: Priority) -> Iterator[SchedulerGrant]:
        """Wait for the resources in any other thread, and keep them during the block."""
        grant = self.run(self.take(needs, priority))

        async def release() -> None:
            grant.release()

        try:
            yield grant
        finally:
            self.run(release())

    async def hold(self, name: str, held: ExitStack) -> None:
        """Wait for one of the project's locks, without a core, and keep it until `held` closes."""
        with waiting():
            while not try_lock(self._directory / f"{digest(name)}.lock", held):
                if self._stop.is_set():
                    raise RunStopped
                await asyncio.sleep(_RETRY_SECONDS)

    async def call(self, blocking: Callable[[], _T]) -> _T:
        """Run a blocking function in a worker thread, and return its result."""
        return await self._loop.run_in_executor(self._workers, blocking)

    def _dispatch_soon(self, delay: float = 0) -> None:
        if self._next_dispatch:
            self._next_dispatch.cancel()
        if delay:
            self._next_dispatch = self._loop.call_later(delay, self._dispatch)
        else:
            self._next_dispatch = self._loop.call_soon(self._dispatch)

    def _wait_for_core(self) -> None:
        """Dispatch again as soon as a token is free. On Windows, the next retry finds it."""
        if self._jobserver.descriptor is not None:
            self._loop.add_reader(self._jobserver.descriptor, self._dispatch_soon)

    def _dispatch(self) -> None:
        """Serve the queue, or fail every request in it if the run is stopping or a lock fails."""
        if self._jobserver.descriptor is not None:
            self._loop.remove_reader(self._jobserver.descriptor)
        try:
            if self._stop.is_set():
                raise RunStopped
            self._serve()
        except (RunStopped, OSError) as error:
            for request in chain(*self._waiting.values()):
                request.answer.set_exception(error)
            self._waiting.clear()
            self._serve()

    def _serve(self) -> None:
        """Grant at most one request, so that its owner can ask again before the next is chosen."""
        if self._waiting:
            self._dispatch_soon(_RETRY_SECONDS)
        for needs, queue in sorted(self._waiting.items(), key=lambda entry: entry[1][0]):
            if not self._gather(1):
                self._wait_for_core()
                return
            with ExitStack() as held:
                project_lock = SignedLock(self._directory / "tests.lock", held)
                free = project_lock.take(exclusive=needs.serial) and self._lock(needs, held)
                grant = self._grant(needs, queue[0].claim, project_lock, held) if free else None
            if isinstance(grant, SchedulerGrant):
                heapq.heappop(queue).answer.set_result(grant)
                if not queue:
                    del self._waiting[needs]
                self._dispatch_soon()
                return
            if grant is _SHORT_OF_CORES:
                self._wait_for_core()
                return
            if needs.urgent:
                break
        self._jobserver.give(self._cores)
        self._cores = 0

    def _grant(
        self, needs: SchedulerRequest, claim: GpuClaim | None, lock: SignedLock, held: ExitStack
    ) -> object:
        """Return a grant, or None to pass over the request.

        Return _SHORT_OF_CORES if the request should wait and keep the cores gathered so far.
        """
        most, sharing = needs.workers, claim or needs.processes_per_gpu or 1
        if needs.gpus and most > 1:
            most = min(most, processes_that_fit(needs.devices, needs.gpus, sharing))
        each, fewest = min(needs.cores, self.jobs), (most + 1) // 2
        self._gather(each * most)
        gpus: list[list[GpuPlace]] = []
        while needs.gpus and len(gpus) < min(max(self._cores // each, fewest), most):
            if not (found := self._gpus.take(needs.devices, needs.gpus, sharing, held)):
                break
            gpus.append(found)
        if needs.gpus and len(gpus) < fewest:
            return None
        workers = len(gpus) or min(self._cores // each, most)
        if workers < fewest or self._cores < each * workers:
            # Smaller requests would starve it. But holding most cores idle would cost more.
            return _SHORT_OF_CORES if 2 * each * fewest <= self.jobs + 1 or needs.urgent else None
        lock.begin()
        for place in chain(*gpus):
            place.begin()
        self._cores -= each * workers
        held.callback(self._release, each * workers)
        return SchedulerGrant(
            workers=workers,
            gpus=[",".join(place.uuid for place in own) for own in gpus],
            is_solitary=lock.is_solitary,
            has_shared_gpu=lambda: not all(place.is_solitary() for place in chain(*gpus)),
            release=held.pop_all().close,
        )

    def _gather(self, cores: int) -> bool:
        """Take free tokens until this many cores are in hand, and tell whether they are."""
        if self._cores < cores:
            self._cores += self._jobserver.take(cores - self._cores)
        return self._cores >= cores

    def _release(self, cores: int) -> None:
        self._jobserver.give(cores)
        self._dispatch_soon()

    def _lock(self, needs: SchedulerRequest, held: ExitStack) -> bool:
        return all(
            try_lock(self._directory / f"{digest(name)}.lock", held, shared=name in needs.shared)
            for name in (*needs.exclusive, *needs.shared)
        )


async def await_all(work: Iterable[Awaitable[_T]]) -> list[_T]:
    """Await all the work, even if some raises, so that no process outlives its tree's lock."""
    tasks = [asyncio.ensure_future(each) for each in work]
    if tasks:
        await asyncio.wait(tasks)
    if errors := [error for task in tasks if (error := task.exception())]:
        raise min(errors, key=lambda error: isinstance(error, RunStopped))
    return [task.result() for task in tasks]
