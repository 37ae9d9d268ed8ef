"""The record of what one test process may use while it runs."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from harness.system.orphans import ProcessTag


@dataclass(kw_only=True)
class TestProcessLease:
    """The cores, GPUs, locks and CTest resources that were granted to a process."""

    gpus: list[str]
    """This holds CUDA_VISIBLE_DEVICES for each worker."""
    workers: int
    """A framework that is parallel by itself may start so many workers. With 0, it starts none."""
    variables: Mapping[str, str]
    is_solitary: Callable[[], bool] = lambda: False
    held: ExitStack = field(default_factory=ExitStack)
    experiment: ProcessTag | None = None
    """This tags the process of an experiment, all of whose children end with that experiment."""
    shares_temporary: bool = False
    """If true, the process uses the temporary directory of the whole cell, as under CTest."""

    def release(self) -> None:
        self.held.close()
