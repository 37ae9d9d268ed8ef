"""The options of `harness triage`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.model.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class TriageOptions:
    """The flags that `harness triage` was given."""

    directory: Path
    budget: float
    offline: bool = False
    reduce: bool = False
    good: str | None = None
    compilers: tuple[str, ...] = ()
    history: Path | None = None
    matrix: Path | None = None
    source: Path | None = None
    defines: Mapping[str, str] = field(default_factory=dict)
    work: Path | None = None
    jobs: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.budget < math.inf:
            raise UsageError(f"--budget is {self.budget:g}. Give a number of seconds, 0 or more.")
