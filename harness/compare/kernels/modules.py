"""Holds a side's cubins, so that they outlast its directory, and lists their kernels."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from threading import Event

from harness.kernels import (
    Cubin,
    CubinKernel,
    CudaProgram,
    CudaPrograms,
    DeviceImage,
    ImageKind,
    KernelListing,
    ListingWriter,
    SassFunction,
    SourceFacts,
    UnreadableCode,
    disassemble,
    plain_name,
)


@dataclass(frozen=True, eq=False)
class DeviceModule:
    """The machine code that one file holds for one architecture."""

    file: str
    architecture: str
    digest: bytes
    """Modules with equal digests are equal byte for byte, and need not be disassembled."""
    kernels: tuple[CubinKernel, ...]
    exports: tuple[CubinKernel, ...]
    """If no device link took the module, other modules may use these functions and variables."""
    others: tuple[CubinKernel, ...]
    """These are its variables and separate functions, unless a device link took them."""
    imports: frozenset[str] = field(repr=False)
    symbols: frozenset[str] = field(repr=False)
    """These are the portable names of all of its symbols."""
    packed: bytes = field(repr=False)
    is_from_ptx: bool

    def listings(
        self,
        disassemblers: Sequence[CudaProgram],
        roots: Sequence[str],
        sources: SourceFacts,
        stop: Event,
    ) -> Mapping[str, KernelListing]:
        """Return each kernel's listing by its symbol, from the first program that can read it."""
        cubin = Cubin(zlib.decompress(self.packed))
        functions = _disassemble(cubin, disassemblers, stop) if cubin.functions else {}
        return ListingWriter(cubin, functions, roots, sources).listings(
            [kernel.symbol for kernel in self.kernels + self.exports],
            [other.symbol for other in self.others],
        )


def _disassemble(
    cubin: Cubin, disassemblers: Sequence[CudaProgram], stop: Event
) -> dict[str, SassFunction]:
    errors = []
    for nvdisasm in disassemblers:
        try:
            return disassemble(cubin, nvdisasm, stop)
        except UnreadableCode as error:
            errors.append(error)
    raise errors[0]


def read_module(
    file: str, image: DeviceImage, programs: CudaPrograms, *, was_linked: bool = False
) -> DeviceModule:
    """Read one image of a file. Raise UnreadableCode if it gives no machine code."""
    if image.kind is ImageKind.LTO:
        raise UnreadableCode("it has only code for link-time optimisation, and was never linked")
    cubin = Cubin(content := programs.cubin_of(image))
    kernels = tuple(cubin.kernels())
    return DeviceModule(
        file=file,
        architecture=image.architecture or cubin.architecture,
        digest=hashlib.sha256(content).digest(),
        kernels=kernels,
        exports=tuple(cubin.exports()) if cubin.is_relocatable and not was_linked else (),
        others=() if was_linked else tuple(cubin.others()),
        imports=frozenset(symbol.name for symbol in cubin.elf.symbols if not symbol.section),
        symbols=frozenset(plain_name(symbol.name) for symbol in cubin.elf.symbols),
        packed=zlib.compress(content, 1),
        is_from_ptx=image.kind is ImageKind.PTX,
    )
