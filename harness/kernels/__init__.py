"""Reads CUDA kernels from built files: their resources, and their machine code."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.kernels.built_files import BuiltDeviceCode, built_device_code
    from harness.kernels.cubin import Cubin, CubinKernel
    from harness.kernels.elf import ElfFile
    from harness.kernels.errors import UnreadableCode
    from harness.kernels.fatbin import DeviceImage, ImageKind
    from harness.kernels.names import readable_names
    from harness.kernels.programs import CudaProgram, CudaPrograms
    from harness.kernels.resources import BuildKernels, kernel_resources
    from harness.kernels.sass.disassembly import SassFunction, describe_schedule, disassemble
    from harness.kernels.sass.listing import (
        REFERENCE,
        KernelListing,
        ListingWriter,
        SourceFacts,
        plain_name,
    )
    from harness.kernels.sass.strings import SOURCE_SUFFIXES, is_full_path, without_paths
else:
    __getattr__ = lazy_exports(__file__)
