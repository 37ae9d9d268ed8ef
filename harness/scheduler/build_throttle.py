"""Decides when concurrent builds may start, and keeps them from running out of memory."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Condition, Event, Thread

from harness.model.errors import RunStopped
from harness.scheduler.jobserver import Jobserver
from harness.system.limits import MemoryStatus
from harness.system.process import POLL_SECONDS

_CHECK_SECONDS = 0.1
_IDLE_CHECKS = 4
_RESERVE_SHARE = 0.15
_LARGEST_RESERVE = 8 * 2**30


class BuildThrottle:
    """Limits the parallel jobs of all running builds when memory is short.

    While memory is short it withholds the tokens that builds give back, so that no further job
    starts. Each build keeps the token that it began with, and so still finishes.
    """

    def __init__(
        self, jobserver: Jobserver, memory: Callable[[], MemoryStatus], stop: Event
    ) -> None:
        self._jobserver = jobserver
        self._memory = memory
        self._stop = stop
        self._changed = Condition()
        self._building = 0
        self._wanting_memory = 0
        self._first_builds: dict[Hashable, Event] = {}
        self._closed = False
        self._watcher = Thread(target=self._watch)
        self._watcher.start()

    def close(self) -> None:
        """Stop the thread that watches memory."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._watcher.join()

    @contextmanager
    def after_first_of_kind(self, kind: Hashable) -> Iterator[None]:
        """Let the first build of this kind fill the compiler cache, unless cores would be idle."""
        ours = Event()
        first = self._first_builds.setdefault(kind, ours)
        idle_checks = 0
        while first is not ours and idle_checks < _IDLE_CHECKS and not first.wait(_CHECK_SECONDS):
            is_half_idle = 2 * self._jobserver.idle() >= self._jobserver.jobs
            idle_checks = idle_checks + 1 if is_half_idle else 0
        try:
            yield
        finally:
            ours.set()

    @contextmanager
    def join(self) -> Iterator[None]:
        """Hold one core for a build that takes its further cores from the jobserver."""
        while True:
            with self._changed:
                self._wait_until(lambda: not self._wanting_memory)
            with self._jobserver.hold(), ExitStack() as held:
                with self._changed:
                    if self._wanting_memory:
                        continue
                    self._count(held, building=1)
                yield
                return

    @contextmanager
    def alone(self, most: int) -> Iterator[int]:
        """Wait for all other builds to end, and yield the number of cores held, up to `most`.

        This is for repeating a build that ran out of memory.
        """
        with ExitStack() as held:
            self._count(held, wanting_memory=1)
            with self._changed:
                self._wait_until(lambda: not self._building)
                self._count(held, building=1)
            held.enter_context(self._jobserver.hold())
            further = self._jobserver.take(most - 1) if most > 1 else 0
            held.callback(self._jobserver.give, further)
            yield 1 + further

    def _count(self, held: ExitStack, *, building: int = 0, wanting_memory: int = 0) -> None:
        """Add to the number of builds that are running or want memory, until `held` closes."""

        def add(sign: int) -> None:
            with self._changed:
                self._building += sign * building
                self._wanting_memory += sign * wanting_memory
                self._changed.notify_all()

        add(1)
        held.callback(add, -1)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not self._changed.wait_for(condition, POLL_SECONDS):
            if self._stop.is_set():
                raise RunStopped

    def _watch(self) -> None:
        """Withhold tokens while memory is short, and give them back when it is not."""
        withheld = 0
        while not self._closed:
            if self._building and not self._wanting_memory and self._is_memory_short():
                self._jobserver.wait(_CHECK_SECONDS)
                withheld += self._jobserver.take(self._jobserver.jobs)
                withheld -= self._jobserver.repay(withheld)
                continue
            # Give them back one at a time, since a job takes a while to reach its peak memory.
            given = min(1, withheld) if self._building else withheld
            self._jobserver.give(given)
            withheld -= given
            with self._changed:
                self._changed.wait_for(lambda: self._closed, _CHECK_SECONDS)

    def _is_memory_short(self) -> bool:
        memory = self._memory()
        return memory.free < min(_RESERVE_SHARE * memory.total, _LARGEST_RESERVE)
