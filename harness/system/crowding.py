"""Decides when builds that run side by side may start, and keeps them within memory."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from threading import Condition, Event, Thread

from harness.model.errors import Stopped
from harness.system.limits import Memory
from harness.system.process import POLL_SECONDS
from harness.system.slots import Slots

_LOOK_SECONDS = 0.1
_IDLE_LOOKS = 4
_RESERVE_SHARE = 0.15
_LARGEST_RESERVE = 8 * 2**30


class Crowd:
    """The builds that are under way.

    While memory is short it takes the cores that they give back, so that no further job starts.
    Each build keeps the one that it began with, and so still comes to an end.
    """

    def __init__(self, slots: Slots, memory: Callable[[], Memory], stop: Event) -> None:
        self._slots = slots
        self._memory = memory
        self._stop = stop
        self._changed = Condition()
        self._building = 0
        self._wanting_room = 0
        self._leaders: dict[Hashable, Event] = {}
        self._closed = False
        self._watcher = Thread(target=self._watch)
        self._watcher.start()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._watcher.join()

    @contextmanager
    def in_line(self, kind: Hashable) -> Iterator[None]:
        """Lets the first build of a kind fill the compiler cache, unless cores would lie idle."""
        ours = Event()
        leader = self._leaders.setdefault(kind, ours)
        idle_looks = 0
        while leader is not ours and idle_looks < _IDLE_LOOKS and not leader.wait(_LOOK_SECONDS):
            idle_looks = idle_looks + 1 if 2 * self._slots.idle() >= self._slots.jobs else 0
        try:
            yield
        finally:
            ours.set()

    @contextmanager
    def join(self) -> Iterator[None]:
        """Holds a core for a build that draws on the jobserver."""
        while True:
            with self._changed:
                self._wait_until(lambda: not self._wanting_room)
            with self._slots.hold():
                with self._changed:
                    if self._wanting_room:
                        continue
                    self._building += 1
                    self._changed.notify_all()
                try:
                    yield
                finally:
                    self._leave()
                return

    @contextmanager
    def alone(self, most: int) -> Iterator[int]:
        """For a build that ran out of memory. Waits for the others, and gives the cores held."""
        with self._changed:
            self._wanting_room += 1
        try:
            with self._changed:
                self._wait_until(lambda: not self._building)
                self._building += 1
            try:
                with self._slots.hold():
                    further = self._slots.take(most - 1) if most > 1 else 0
                    try:
                        yield 1 + further
                    finally:
                        self._slots.give(further)
            finally:
                self._leave()
        finally:
            with self._changed:
                self._wanting_room -= 1
                self._changed.notify_all()

    def _leave(self) -> None:
        with self._changed:
            self._building -= 1
            self._changed.notify_all()

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not self._changed.wait_for(condition, POLL_SECONDS):
            if self._stop.is_set():
                raise Stopped

    def _watch(self) -> None:
        withheld = 0
        while not self._closed:
            if self._building and not self._wanting_room and self._is_short():
                self._slots.wait(_LOOK_SECONDS)
                withheld += self._slots.take(self._slots.jobs)
                continue
            # One at a time, since a job takes a while to show what it needs.
            given = min(1, withheld) if self._building else withheld
            self._slots.give(given)
            withheld -= given
            with self._changed:
                self._changed.wait_for(lambda: self._closed, _LOOK_SECONDS)

    def _is_short(self) -> bool:
        memory = self._memory()
        return memory.free < min(_RESERVE_SHARE * memory.total, _LARGEST_RESERVE)
