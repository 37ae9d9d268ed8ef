"""Says which CUDA code the GPUs and the driver of this host can run."""

import os
from collections.abc import Iterable

from harness.backends.cuda_architectures import read_cuda_architectures
from harness.model.matrix import Cell
from harness.model.results import GpuDevice
from harness.toolchains import DeviceRequest, PlanningHost, backend_toolchain
from harness.triage.bisect.releases import CUDA


def cuda_devices(host: PlanningHost) -> tuple[GpuDevice, ...]:
    """Return this host's NVIDIA GPUs."""
    return backend_toolchain(CUDA).devices(os.environ, host)


def is_too_new_for_driver(version: str, cell: Cell, host: PlanningHost) -> bool:
    """Return whether this host has GPUs, and none runs the cell as this release builds it."""
    devices, request = cuda_devices(host), DeviceRequest(cell, {CUDA: version}, 1, None, os.environ)
    return bool(devices) and not backend_toolchain(CUDA).usable(devices, request)[0]


def architectures_that_run(names: Iterable[str], host: PlanningHost) -> tuple[str, ...]:
    """Return those architectures whose machine code a GPU of this host runs, or all if none is."""
    capabilities = [device.capability for device in cuda_devices(host) if device.capability]

    def runs(name: str) -> bool:
        return any(map(read_cuda_architectures(name)[0].runs_on, capabilities))

    return tuple(name for name in dict.fromkeys(names) if not capabilities or runs(name))
