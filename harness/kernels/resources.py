"""Lists the registers and spills of a build's kernels, quickly enough for every run."""

import hashlib
from collections.abc import Mapping

import msgspec

from harness.cache import layout
from harness.cache.small_files import read_cached, write_cached
from harness.kernels.built_files import BuiltDeviceCode
from harness.kernels.cubin import Cubin, CubinKernel
from harness.kernels.errors import UnreadableCode
from harness.kernels.fatbin import DeviceImage, ImageKind
from harness.kernels.names import readable_names
from harness.kernels.programs import CudaPrograms
from harness.model.kernels import KernelResources


def kernel_resources(
    code: BuiltDeviceCode, programs: CudaPrograms, env: Mapping[str, str]
) -> tuple[tuple[KernelResources, ...], dict[str, str]]:
    """Return the kernels that have machine code, and the reason for each file that is left out."""
    found: set[tuple[str, CubinKernel]] = set()
    unreadable = dict(code.unreadable)
    for name, file in code.files.items():
        cubins = (image for image in file.images if image.kind is ImageKind.CUBIN)
        try:
            for image in () if code.was_linked(file) else cubins:
                found.update(_kernels_in(image, programs))
        except UnreadableCode as error:
            unreadable[name] = str(error)
    names = readable_names({kernel.symbol for _, kernel in found}, env)
    kernels = {
        KernelResources(names[kernel.symbol], architecture, kernel.registers, kernel.spill_bytes)
        for architecture, kernel in found
    }
    return tuple(sorted(kernels, key=_order)), unreadable


def _order(kernel: KernelResources) -> tuple[str, str, int, int]:
    return kernel.name, kernel.architecture, kernel.spill_bytes or 0, kernel.registers or 0


def _kernels_in(image: DeviceImage, programs: CudaPrograms) -> list[tuple[str, CubinKernel]]:
    """Return each kernel with its architecture. Unpacking takes a process, so that is cached."""
    if not image.is_compressed:
        cubin = Cubin(image.content)
        return [(image.architecture or cubin.architecture, each) for each in cubin.kernels()]
    memo = layout.probe(["kernels", hashlib.sha256(image.content).hexdigest()])
    if (stored := read_cached(memo)) is None:
        stored = msgspec.msgpack.encode(Cubin(programs.cubin_of(image)).kernels())
        write_cached(memo, stored)
    kernels = msgspec.msgpack.decode(stored, type=list[CubinKernel])
    return [(image.architecture, kernel) for kernel in kernels]
