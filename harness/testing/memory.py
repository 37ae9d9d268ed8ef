"""What earlier runs found out about a cell's binaries. Losing it costs time, never a verdict."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from harness.system import cache_layout
from harness.system.files import replacing


class Lesson(msgspec.Struct):
    """Why a binary is not split. It lapses once its case is gone."""

    case: str | None
    finding: str


class Memory(msgspec.Struct):
    seconds: float | None = None
    """Of a binary that runs whole."""
    startup: float | None = None
    """What a process costs outside its cases."""
    warmup: float = 0.0
    """What the first case of a process costs beyond its own time: a CUDA context, say."""
    cases: dict[str, float] = {}
    command: str = ""
    """A digest of the command that listed `cases`."""
    lesson: Lesson | None = None


@contextmanager
def remembering(source: Path, cell: str) -> Iterator[defaultdict[str, Memory]]:
    """By binary. A cell that has never run starts from the one that ran last."""
    folder = cache_layout.timings(source)
    path = folder / f"{cell}.msgpack"
    memories: defaultdict[str, Memory] = defaultdict(Memory)
    with suppress(OSError, ValueError):
        known = path if path.exists() else max(folder.glob("*.msgpack"), key=_written)
        memories |= msgspec.msgpack.decode(known.read_bytes(), type=dict[str, Memory])
    try:
        yield memories
    finally:
        with suppress(OSError), replacing(path) as draft:
            draft.write_bytes(msgspec.msgpack.encode(dict(memories)))


def _written(path: Path) -> float:
    return path.stat().st_mtime
