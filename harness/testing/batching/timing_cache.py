"""Caches the timings of a cell's binaries. Losing the cache costs time, never a verdict."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from harness.cache import layout
from harness.system.files import replacing


class NoSplitReason(msgspec.Struct):
    """The reason why a binary is not split into batches. It lapses once its case is gone."""

    case: str | None
    finding: str


class ProcessGpuNeed(NamedTuple):
    """What one process took of its GPU."""

    memory: int
    """It held so many MiB at most."""
    busy: float
    """It kept the GPU busy for this fraction of its time."""


class BinaryTimings(msgspec.Struct):
    """The timings of one binary from earlier runs, and any reason not to split it."""

    seconds: float | None = None
    """The binary takes so long when it runs as one test."""
    startup: float | None = None
    """A process spends so many seconds outside its cases."""
    warmup: float = 0.0
    """The first case of a process takes so many extra seconds, for example for a CUDA context."""
    cases: dict[str, float] = {}
    command: str = ""
    """This is a digest of the command that listed `cases`."""
    lesson: NoSplitReason | None = None
    context: float = 0.0
    """The GPU's readings showed that a process takes so many seconds to make its context."""
    gpu_needs: list[ProcessGpuNeed] = []
    """The binary's latest processes took this much."""
    needs_own_gpu: set[str | None] = set()
    """These cases failed or skipped on a shared GPU, and not alone. None stands for all cases."""


@contextmanager
def cached_timings(source: Path, cell: str) -> Iterator[defaultdict[str, BinaryTimings]]:
    """Yield a cell's timings by binary, and save them afterwards.

    A cell that has never run starts from the timings of the cell that ran last.
    """
    directory = layout.timings(source)
    path = directory / f"{cell}.msgpack"
    timings: defaultdict[str, BinaryTimings] = defaultdict(BinaryTimings)
    with suppress(OSError, ValueError):
        known = path if path.exists() else max(directory.glob("*.msgpack"), key=_written)
        timings |= msgspec.msgpack.decode(known.read_bytes(), type=dict[str, BinaryTimings])
    try:
        yield timings
    finally:
        with suppress(OSError), replacing(path) as draft:
            draft.write_bytes(msgspec.msgpack.encode(dict(timings)))


def _written(path: Path) -> float:
    return path.stat().st_mtime
