"""Decides on which NVIDIA devices the driver can run a cell's programs.

Binary code runs on any driver of its toolkit's major version. PTX needs a driver that knows that
version of PTX. A forward-compatibility package replaces the driver's library with a newer one, so
nothing is refused before the library that the program would load has been asked.
"""

import mmap
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness.backends.cuda_architectures import CudaArchitecture, cuda_architectures
from harness.model.matrix import Cell
from harness.model.results import GpuDevice
from harness.model.versions import release
from harness.toolchains.backends.base import DeviceRequest
from harness.toolchains.backends.cuda.devices import driver_branch, usable_together
from harness.toolchains.backends.cuda.libcuda import ask_libcuda
from harness.toolchains.tables import TABLES

_Release = tuple[int, ...]
_LIBRARY_PATH = "LD_LIBRARY_PATH"
_MOST_MENTIONS = 1000


def usable_devices(
    devices: Sequence[GpuDevice], request: DeviceRequest
) -> tuple[Sequence[GpuDevice], str]:
    """Return the devices that the program can use, and why it cannot use the others."""
    problems = {device: _why_too_old(device, request) for device in devices}
    served = [device for device, problem in problems.items() if not problem]
    usable = usable_together(served, request.gpus)
    apart = "one process cannot see that many of this host's MIG devices" * (usable != served)
    return usable, next(filter(None, problems.values()), apart)


def _why_too_old(device: GpuDevice, request: DeviceRequest) -> str:
    """Return why the device's driver cannot run the program, or else nothing."""
    cell, versions, _, program, env = request
    if not (toolkit := versions.get("cuda")):
        return ""
    version = ".".join(map(str, release(toolkit)[:2]))
    # clang chooses the version of its PTX by itself, which may be older than the toolkit's.
    needs_ptx = cell.value("cuda_compiler") == "nvcc" and _runs_as_ptx(cell, device, env)
    ptx = TABLES["same_ptx_as"].get(version, version)
    needed = (*release(ptx), 0)[:2] if needs_ptx else (release(version)[0], 0)
    firsts, branch = _first_branches(), driver_branch(device)
    if any(cuda >= needed and first <= branch for cuda, first in firsts.items()):
        return ""
    if served := _served_by_library(_loader_variables(program, env)):
        if served >= needed:
            return ""
    elif branch > max(firsts.values()):
        return ""
    code = f"the PTX of CUDA {version}" if needs_ptx else f"CUDA {version}"
    newer = f"driver {firsts[needed]} or newer" if needed in firsts else "a newer driver"
    remedy = f"build for sm{device.capability}" if needs_ptx else "choose an older toolkit"
    return (
        f"driver {device.driver} is too old for {code}, which needs {newer}. "
        f"Update the driver, put NVIDIA's cuda-compat package on {_LIBRARY_PATH}, or {remedy}."
    )


@cache
def _first_branches() -> dict[_Release, int]:
    return {release(cuda): branch for cuda, branch in TABLES["first_cuda_driver"].items()}


def _runs_as_ptx(cell: Cell, device: GpuDevice, env: Mapping[str, str]) -> bool:
    """Tell whether the driver has to compile the cell's PTX for this device."""
    built = cuda_architectures(cell.value("backend"))
    if not (device.capability and any(each.ptx for each in built)):
        return False
    binaries = (CudaArchitecture(number=each.number, suffix=each.suffix) for each in built)
    has_binary = any(each.runs_on(device.capability) for each in binaries)
    return not has_binary or env.get("CUDA_FORCE_PTX_JIT") == "1"


def _loader_variables(program: Path | None, env: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Return the variables that lead another process to the program's driver library."""
    directories = _compatibility_directories(program) if program else []
    path = os.pathsep.join(filter(None, [*directories, env.get(_LIBRARY_PATH)]))
    # Any other library that is preloaded, such as a sanitizer's, may not suit Python.
    preloaded = env.get("LD_PRELOAD", "").replace(":", " ").split()
    drivers = " ".join(library for library in preloaded if "libcuda.so" in library)
    return (_LIBRARY_PATH, path), ("LD_PRELOAD", drivers)


@cache
def _served_by_library(variables: tuple[tuple[str, str], ...]) -> _Release | None:
    answer = ask_libcuda({**os.environ, **dict(variables)})
    return answer.release if answer else None


@cache
def _compatibility_directories(program: Path) -> list[str]:
    """Return the directories of forward-compatibility packages that a run path may name."""
    named: list[str] = []
    with (
        suppress(OSError, ValueError),
        program.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        end = 0
        while len(named) < _MOST_MENTIONS and (found := content.find(b"compat", end)) >= 0:
            end = max(content.find(b"\0", found), found + 1)
            named += os.fsdecode(content[content.rfind(b"\0", 0, found) + 1 : end]).split(":")
    paths = (each.replace("$ORIGIN", str(program.parent)) for each in named if "/" in each)
    return [path for path in paths if os.access(Path(path, "libcuda.so.1"), os.R_OK)]
