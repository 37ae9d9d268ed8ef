"""The options of `harness compare`."""

import math
from dataclasses import dataclass

from harness.model.errors import UsageError
from harness.pipeline import RunOptions


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    """The flags that say what `harness compare` compares, and how it judges."""

    run: RunOptions
    base: str | None
    cells: tuple[str, str] | None
    """These are the ids of the old cell and the new one."""
    threshold: float
    budget: float
    bisect: bool
    fail_on_regression: bool

    def __post_init__(self) -> None:
        if not 0 < self.budget < math.inf:
            raise UsageError(f"--budget is {self.budget:g}. Give a number of seconds above 0.")


def parse_threshold(text: str) -> float:
    """Return the fraction that a percentage such as `5%` or `5` stands for."""
    number = text.strip().removesuffix("%")
    try:
        percent = float(number)
    except ValueError:
        percent = math.nan
    if not 0 < percent < math.inf:
        raise UsageError(f"--threshold is '{text}'. Give a percentage above 0, such as 5%.")
    if percent < 1 and "%" not in text:
        raise UsageError(
            f"--threshold {number} may be a fraction or a percentage. "
            f"Write {percent * 100:g}% or {percent:g}%."
        )
    return percent / 100
