"""Compares the time that the compiler took for each object."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from harness.cmake import CellBuilder
from harness.compare.side import BuiltSide
from harness.model.comparison import CompileTime


class TimedObject(NamedTuple):
    """The time of the compile that made an object, and whether an earlier build ran it."""

    seconds: float | None
    is_reused: bool


_UNKNOWN = TimedObject(None, is_reused=False)


def read_compile_times(
    side: BuiltSide, compiled: Mapping[str, float], since: float
) -> dict[str, TimedObject]:
    """Return the time of each object, for a command that began at `since`.

    `compiled` has ninja's times. They include the launcher's own work, so they serve only for an
    object that the launcher did not time.
    """
    run = side.run
    timed = {name: TimedObject(seconds, is_reused=False) for name, seconds in compiled.items()}
    timings = CellBuilder(run.configurator, run.model, run.goals).compile_timings()
    for name, (start, seconds) in timings.items():
        timed[name] = TimedObject(round(seconds, 3) or None, is_reused=start < since)
    return timed


def compare_compile_times(
    old: Mapping[str, TimedObject], new: Mapping[str, TimedObject]
) -> Iterator[CompileTime]:
    """Yield the times of each object of either side."""
    for name in sorted({*old, *new}):
        before, after = old.get(name, _UNKNOWN), new.get(name, _UNKNOWN)
        seconds, reused = (before.seconds, after.seconds), (before.is_reused, after.is_reused)
        yield CompileTime(object=name, seconds=seconds, reused=reused)
