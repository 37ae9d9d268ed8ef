"""Measures how much of their GPUs the test processes of a run take.

A reading is of a whole GPU, so it is exact only for a process that has the GPU to itself. Among
several processes it is divided by estimate.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event, Lock, Thread

from harness.model.gpu_reading import GpuReading

GpuFollower = Callable[[Callable[[GpuReading | None], None], Event], None]
"""This reports readings, and None for a GPU that gives none, until the event is set."""

# A reading that arrives this soon after a start may still show the process that ended before it.
_LAG_SECONDS = 0.1
_STALE_SECONDS = 10.0
_FIRST_READING_SECONDS = 5.0
# A rise by this many MiB shows that a process has made its context.
_CONTEXT_MIB = 64
# A process that takes longer to make its context has done something else first.
_LONGEST_CONTEXT_SECONDS = 0.5


@dataclass(eq=False)
class GpuUse:
    """What the readings showed while one process ran. Memory is in MiB."""

    binary: str
    places: Counter[str]
    """The process has so many workers on the GPU with each UUID."""
    start: float
    before: dict[str, int]
    """The tests held this much of each GPU when the process started."""
    available: int
    """The tests can have this much of the smallest of its GPUs."""
    context_made: float = math.inf
    context_seconds: float | None = None
    """Its context cost about this long, or 0 if it made none. It is None if that is not known."""
    peak: int = 0
    """All the tests on one of its GPUs together held this much at most."""
    memory: int = 0
    """One worker of the process is estimated to have held this much at most."""
    most_processes: int = 1
    _readings: int = 0
    _busy: float = 0.0
    _own_busy: float = 0.0

    @property
    def gpu_busy(self) -> float:
        """Return the fraction of the time in which a kernel of any process ran."""
        return self._busy / max(self._readings, 1)

    @property
    def busy(self) -> float:
        """Estimate the fraction of the time in which a kernel of one of its workers ran."""
        return self._own_busy / max(self._readings, 1)

    def add(self, reading: GpuReading, held: int, now: float, *, every: int, newer: int) -> None:
        """Take a reading. `every` counts the GPU's processes, and `newer` those that are no older.

        The process is given an equal part of what the tests hold, or of what they have taken since
        it started, whichever is more.
        """
        rise = held - self.before[reading.uuid]
        if rise >= _CONTEXT_MIB:
            self.context_made = min(self.context_made, now)
        self.peak = max(self.peak, held)
        self.memory = max(self.memory, held // every, rise // newer)
        self.most_processes = max(self.most_processes, every)
        self._readings += 1
        self._busy += reading.busy
        self._own_busy += reading.busy / every


@dataclass
class _MeteredGpu:
    """The latest reading of a GPU."""

    reading: GpuReading
    at: float
    floor: int
    """This is the least memory that was ever in use, which is taken to be none of the tests'."""

    @property
    def held(self) -> int:
        return self.reading.used - self.floor

    @property
    def available(self) -> int:
        return max(self.held + self.reading.free, 1)


@dataclass(eq=False)
class GpuMeter:
    """The meter of a run's GPUs. One thread feeds it while any cell is being tested."""

    now: Callable[[], float] = time.monotonic
    _gpus: dict[str, _MeteredGpu] = field(default_factory=dict)
    _running: list[GpuUse] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._lock, self._following_lock = Lock(), Lock()
        self._followers = 0
        self._thread: Thread | None = None
        self._stop, self._answered = Event(), Event()
        self._expected = 0
        self._context_seconds: float | None = None

    @contextmanager
    def following(self, follow: GpuFollower, gpus: int) -> Iterator[None]:
        """Take the readings of so many GPUs during the block, unless another cell does already."""
        with self._following_lock:
            if not (self._thread and self._thread.is_alive()):
                self._stop, self._answered, self._expected = Event(), Event(), gpus
                self._thread = Thread(target=self._follow, args=[follow], daemon=True)
                self._thread.start()
            self._followers += 1
        try:
            yield
        finally:
            with self._following_lock:
                self._followers -= 1
                if not self._followers:
                    self._stop.set()
                    self._thread.join()

    def _follow(self, follow: GpuFollower) -> None:
        try:
            follow(self.record, self._stop)
        finally:
            self._answered.set()

    def wait_for_readings(self) -> None:
        """Wait until each GPU has been read once, or has turned out to give no readings."""
        if self._thread:
            self._answered.wait(_FIRST_READING_SECONDS)
            self._answered.set()

    def record(self, reading: GpuReading | None) -> None:
        """Take a reading, and divide it among the processes on its GPU."""
        if reading:
            self._divide(reading)
        self._expected -= 1
        if not self._expected:
            self._answered.set()

    def _divide(self, reading: GpuReading) -> None:
        now, uuid = self.now(), reading.uuid
        floor = min(reading.used, self._gpus[uuid].floor if uuid in self._gpus else reading.used)
        gpu = self._gpus[uuid] = _MeteredGpu(reading, now, floor)
        uses = [use for use in self.running() if uuid in use.before]
        every = newer = sum(use.places[uuid] for use in uses)
        for use in uses:
            if now > use.start + _LAG_SECONDS:
                use.add(reading, gpu.held, now, every=every, newer=newer)
            newer -= use.places[uuid]

    def is_metered(self, uuid: str) -> bool:
        """Tell whether this GPU has a recent reading."""
        return uuid in self._gpus and self.now() < self._gpus[uuid].at + _STALE_SECONDS

    def available(self, uuid: str) -> int:
        """Return how many MiB of a metered GPU the tests can have, with those that they hold."""
        return self._gpus[uuid].available

    def free(self, uuid: str) -> int:
        return self._gpus[uuid].reading.free

    def running(self) -> list[GpuUse]:
        """Return the processes that are being measured, the oldest first."""
        with self._lock:
            return list(self._running)

    @contextmanager
    def measuring(self, binary: str, uuids: Sequence[str]) -> Iterator[GpuUse | None]:
        """Measure a process on these GPUs during the block. Yield None if none is metered."""
        gpus = {uuid: self._gpus[uuid] for uuid in uuids if self.is_metered(uuid)}
        if not gpus:
            yield None
            return
        before = {uuid: gpu.held for uuid, gpu in gpus.items()}
        available = min(gpu.available for gpu in gpus.values())
        use = GpuUse(binary, Counter(uuids), self.now(), before, available)
        is_first = not any(other.before.keys() & before for other in self.running())
        with self._lock:
            self._running.append(use)
        try:
            yield use
        finally:
            with self._lock:
                self._running.remove(use)
            # Only for the first process on a GPU is a rise surely its own context.
            if is_first and use.context_made < math.inf:
                least = self._context_seconds or _LONGEST_CONTEXT_SECONDS
                self._context_seconds = min(use.context_made - use.start, least)
            use.context_seconds = self._context_seconds if use.memory >= _CONTEXT_MIB else 0.0
