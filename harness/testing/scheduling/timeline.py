"""Records when each test process of a run ran, so that a failure's neighbours are known."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from harness.testing.gpus.meter import GpuUse


@dataclass(eq=False, slots=True)
class TestProcessRecord:
    """The record of one test process: its cases, its devices, and when it ran."""

    cell: str
    binary: str
    cases: Sequence[str | None]
    """The process was asked for these cases. None stands for a test that is judged as a whole."""
    gpus: list[str]
    workers: int
    variables: Mapping[str, str]
    """These variables name the CTest resources that the process held."""
    start: float = field(default_factory=time.time)
    """This is read from the clock that also dates files."""
    end: float = math.inf
    is_solitary: bool = False
    """If true, no other test of the project ran at the same time, in any run on this host."""
    left_files: bool = False
    """If true, it left files in its own temporary directory, which other tests may have missed."""
    has_shared_gpu: bool = False
    """If true, another process, of any run, had one of its GPUs at the same time."""
    gpu_use: GpuUse | None = None

    @property
    def uuids(self) -> set[str]:
        """Return the UUIDs of the GPUs that the process had."""
        return {uuid for own in self.gpus for uuid in own.split(",")}

    @property
    def seconds(self) -> float:
        return min(self.end, time.time()) - self.start


class TestProcessTimeline:
    """The test processes of all cells in the order that they started, without experiments."""

    def __init__(self) -> None:
        self.executions: list[TestProcessRecord] = []

    def during(self, start: float, end: float) -> list[TestProcessRecord]:
        """Return the processes that ran at any time between these two."""
        return [each for each in self.executions if each.start < end and each.end > start]

    def of_cell(self, cell: str) -> list[TestProcessRecord]:
        return [each for each in self.executions if each.cell == cell]
