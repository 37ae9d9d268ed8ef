"""Defines what a comparison of benchmarks is given, and what it returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.model.comparison import BenchmarkChange
from harness.model.errors import UsageError

DEFAULT_THRESHOLD = 0.05
DEFAULT_BUDGET = 300.0


@dataclass(frozen=True, kw_only=True)
class BenchmarkSettings:
    """Which benchmarks of a pair of builds to compare, how finely, and for how long."""

    threshold: float = DEFAULT_THRESHOLD
    """A side is slower if it takes longer than the other by more than this fraction."""
    budget: float = DEFAULT_BUDGET
    """The rounds of this pair may take so many seconds."""
    globs: Sequence[str] = ()
    """If any is given, a benchmark's name has to match one, or its binary's name to be one."""
    only: frozenset[tuple[str, str]] | None = None
    """If given, only the benchmarks with these binaries and names are compared."""
    others: int = 1
    """The command compares so many pairs, this one included, which share the risk of an error."""
    progress: Callable[[str], None] = lambda line: None

    def __post_init__(self) -> None:
        if not 0 < self.threshold < math.inf:
            raise UsageError(f"--threshold is {100 * self.threshold:g}%. Give a number above 0.")
        if not 0 <= self.budget < math.inf:
            raise UsageError(f"--budget is {self.budget:g}. Give a number of seconds, 0 or more.")


@dataclass(frozen=True, kw_only=True)
class BenchmarkComparison:
    """The verdict of each selected benchmark, and what kept any from getting a clear one."""

    changes: tuple[BenchmarkChange, ...] = ()
    errors: tuple[str, ...] = ()
    """Each names a program or a benchmark that failed. Its verdict is `unclear`."""
    notes: tuple[str, ...] = ()
