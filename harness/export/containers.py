"""Gives a CI job's container what its cells need from the host, such as the GPUs."""

import re
from dataclasses import replace

from harness.matrix import CiRunner
from harness.model.matrix import Cell

GPU_OPTIONS = {
    "cuda": "--gpus all",
    "hip": "--device /dev/kfd --device /dev/dri --group-add video",
    "sycl": "--device /dev/dri",
}
"""These options of `docker create` pass on the host's GPUs, by backend."""
_CHOOSES_GPUS = re.compile(r"--gpus\b|--device[ =](/dev/(dri|kfd|nvidia)|\w+\.com/gpu)")
# LeakSanitizer stops the program's threads with ptrace.
_PTRACE = "--cap-add SYS_PTRACE"


def with_container_options(runner: CiRunner, cell: Cell) -> CiRunner:
    """Return the runner with the options that its container needs to test the cell."""
    if runner.test_on:
        return replace(runner, test_on=with_container_options(runner.test_on, cell))
    if not runner.image or runner.build_only or runner.system != "linux":
        return runner
    options, given = [*runner.container_options], " ".join(runner.container_options)
    # Docker refuses to start a container with a device that its host does not have.
    if cell.backend_kind in GPU_OPTIONS and not (runner.is_hosted or _CHOOSES_GPUS.search(given)):
        options.append(GPU_OPTIONS[cell.backend_kind])
    if {"address", "leak"} & {*cell.value("sanitizer").split("+")} and "SYS_PTRACE" not in given:
        options.append(_PTRACE)
    return replace(runner, container_options=tuple(options))
