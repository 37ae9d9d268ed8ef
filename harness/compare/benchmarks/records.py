"""Defines what a comparison of benchmarks is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.model.comparison import DEFAULT_THRESHOLD, BenchmarkChange


@dataclass(frozen=True, kw_only=True)
class BenchmarkSettings:
    """Which benchmarks of a pair of builds to compare, how finely, and for how long."""

    threshold: float = DEFAULT_THRESHOLD
    """A side is slower if it takes longer than the other by more than this fraction."""
    budget: float
    """The benchmarks of this pair may take so many seconds."""
    globs: Sequence[str] = ()
    """If any is given, a benchmark's name has to match one, or its binary's name to be one."""
    only: frozenset[tuple[str, str]] | None = None
    """If given, only the benchmarks with these binaries and names are compared."""
    others: int = 1
    """The command compares so many pairs, this one included, which share the risk of an error."""
    progress: Callable[[str], None] = lambda line: None


@dataclass(frozen=True, kw_only=True)
class BenchmarkComparison:
    """The verdict of each selected benchmark, and what kept any from getting a clear one."""

    changes: tuple[BenchmarkChange, ...] = ()
    errors: tuple[str, ...] = ()
    """Each names a program or a benchmark that failed. Its verdict is `unclear`."""
    notes: tuple[str, ...] = ()
