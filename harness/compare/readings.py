"""Reads what a side has built, and compares two such readings."""

from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import structs

from harness.compare.binaries import SideBinaries, compare_binaries, read_side_binaries
from harness.compare.compile_times import TimedObject, compare_compile_times, read_compile_times
from harness.compare.kernels.comparison import compare_kernels
from harness.compare.kernels.reading import SideKernels, read_side_kernels
from harness.compare.side import BuiltSide
from harness.model.comparison import ComparedPair


@dataclass(frozen=True, kw_only=True)
class SideReading:
    """All that a comparison needs of one side, apart from running its benchmarks."""

    side: BuiltSide
    binaries: SideBinaries
    compile_times: dict[str, TimedObject]
    kernels: SideKernels


def read_side(side: BuiltSide, compiled: Mapping[str, float], since: float) -> SideReading:
    """Read a side's products. The other arguments are those of `read_compile_times`."""
    return SideReading(
        side=side,
        binaries=read_side_binaries(side),
        compile_times=read_compile_times(side, compiled, since),
        kernels=read_side_kernels(side),
    )


def compare_readings(pair: ComparedPair, old: SideReading, new: SideReading) -> ComparedPair:
    """Return the pair with the differences of its kernels, binaries and compile times."""
    kernels = compare_kernels(old.kernels, new.kernels)
    parts = kernels, old.binaries, new.binaries
    return structs.replace(
        pair,
        kernels=kernels.changes,
        kernels_compared=kernels.compared,
        binaries=tuple(compare_binaries(old.binaries.files, new.binaries.files)),
        binaries_compared=len({*old.binaries.files, *new.binaries.files}),
        compile_times=tuple(compare_compile_times(old.compile_times, new.compile_times)),
        notes=(*pair.notes, *dict.fromkeys(note for part in parts for note in part.notes)),
        errors=(*pair.errors, *(error for part in parts for error in part.errors)),
    )
