"""When each test process of a run ran, so that a failure's neighbours are known."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(kw_only=True, eq=False, slots=True)
class Execution:
    """One process of a binary."""

    cell: str
    binary: str
    cases: Sequence[str | None]
    """Those that it was asked for. None stands for a test that is judged as a whole."""
    gpus: list[str]
    workers: int
    variables: Mapping[str, str]
    """Those that name the CTest resources which it held."""
    start: float = field(default_factory=time.time)
    """On the clock that also dates files."""
    end: float = math.inf
    is_solitary: bool = False
    """No other test of the project ran beside it, in any run on this host."""
    left_files: bool = False
    """It left something in a temporary folder of its own, which other tests may not have seen."""

    @property
    def seconds(self) -> float:
        return min(self.end, time.time()) - self.start


class Timeline:
    """The test processes of all cells, but for those of experiments, in the order of starting."""

    def __init__(self) -> None:
        self.executions: list[Execution] = []

    def during(self, start: float, end: float) -> list[Execution]:
        return [each for each in self.executions if each.start < end and each.end > start]

    def of_cell(self, cell: str) -> list[Execution]:
        return [each for each in self.executions if each.cell == cell]
