"""Gets a core and GPUs from the test scheduler, for a process that a step or a check starts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from harness.pipeline.cell_run import CellRun
from harness.scheduler.resources import SchedulerRequest
from harness.toolchains import backend_toolchain


@contextmanager
def granted(run: CellRun, request: SchedulerRequest) -> Iterator[Mapping[str, str]]:
    """Wait until the request is granted. Yield the variables that select its GPUs."""
    with run.context.scheduler.holding(request, priority=(0,)) as grant:
        backend = backend_toolchain(run.cell.backend_kind)
        yield backend.selecting(grant.gpus[0].split(",")) if request.gpus else {}


@contextmanager
def core_and_gpu_for(run: CellRun) -> Iterator[Mapping[str, str] | None]:
    """Hold a core, and in a GPU cell a GPU. Yield None if this host has no GPU for the cell."""
    assert run.built
    cell, backend = run.built.cell, backend_toolchain(run.cell.backend_kind)
    gpus = int(cell.backend.has_device_code)
    visible = backend.devices(run.built.tree.env, run.context.host) if gpus else ()
    devices = tuple(device for device in visible if backend.can_run(cell, device))
    if gpus > len(devices):
        yield None
        return
    with granted(run, SchedulerRequest(devices=devices, gpus=gpus)) as variables:
        yield variables
