"""Lists the registers and spills of a build's kernels, quickly enough for every run."""

import hashlib
from collections.abc import Mapping

from msgspec import Struct

from harness.kernels.built_files import BuiltDeviceCode
from harness.kernels.cubin import Cubin, CubinKernel
from harness.kernels.errors import UnreadableCode
from harness.kernels.fatbin import DeviceImage, ImageKind
from harness.kernels.names import readable_names
from harness.kernels.programs import CudaPrograms
from harness.model.kernels import KernelResources


class BuildKernels(Struct, frozen=True, kw_only=True):
    """The kernels of one build that have machine code."""

    by_cubin: dict[bytes, tuple[KernelResources, ...]] = {}
    """The keys are digests of the cubins."""
    unreadable: dict[str, str] = {}
    """This gives the reason for each file that is left out."""

    def distinct(self) -> tuple[KernelResources, ...]:
        """List each kernel once, unless its copies in several files differ."""
        return tuple(dict.fromkeys(k for kernels in self.by_cubin.values() for k in kernels))


def kernel_resources(
    code: BuiltDeviceCode, earlier: BuildKernels, programs: CudaPrograms, env: Mapping[str, str]
) -> BuildKernels:
    """Read a build's kernels. A cubin that the earlier build had too is not parsed again."""
    unreadable, digests = dict(code.unreadable), []
    parsed: dict[bytes, tuple[str, list[CubinKernel]]] = {}
    for name, file in code.files.items():
        cubins = (image for image in file.images if image.kind is ImageKind.CUBIN)
        try:
            for image in () if code.was_linked(file) else cubins:
                digest = hashlib.sha256(image.content).digest()
                if digest not in earlier.by_cubin and digest not in parsed:
                    parsed[digest] = _parse(image, programs)
                digests.append(digest)
        except UnreadableCode as error:
            unreadable[name] = str(error)
    names = readable_names((k.symbol for _, kernels in parsed.values() for k in kernels), env)
    known = earlier.by_cubin | {
        digest: tuple(
            KernelResources(names[k.symbol], architecture, k.registers, k.spill_bytes)
            for k in kernels
        )
        for digest, (architecture, kernels) in parsed.items()
    }
    return BuildKernels(by_cubin={each: known[each] for each in digests}, unreadable=unreadable)


def _parse(image: DeviceImage, programs: CudaPrograms) -> tuple[str, list[CubinKernel]]:
    cubin = Cubin(programs.cubin_of(image))
    return image.architecture or cubin.architecture, cubin.kernels()
