"""Builds HIP cells for AMD GPUs. A clang compiles HIP sources, and the cell's compiler the rest."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.backends.hip import HipBackend
from harness.model.matrix import Cell
from harness.model.results import GpuDevice
from harness.toolchains.backends.base import (
    BackendToolchain,
    Sdk,
    SdkRequest,
    for_host_code,
    require_cxx11,
)
from harness.toolchains.backends.hip import compilers, devices, rocm
from harness.toolchains.host import CellExcluded, CellUnavailable, PlanningHost
from harness.toolchains.settings import BuildSettings

_HOST_COMPILERS = ("gcc", "clang", "icx")
# These flags are only for icx, or would bring a second OpenMP or coverage runtime into one program.
_NOT_FORWARDED = ("-fp-model", "-qopenmp", "-fopenmp", "--coverage", "-fprofile-update")


class HipToolchain(BackendToolchain):
    """Finds the host's ROCm, and a clang that can compile the cell's HIP sources."""

    driver_lists_gpus = True
    doctor_value = "hip-gfx90a"

    def resolve_sdk(self, request: SdkRequest) -> Sdk:
        family = request.compiler.family.name
        if request.host.system != "Linux":
            raise CellUnavailable("the harness builds HIP only on Linux. Run this cell there.")
        if family not in _HOST_COMPILERS:
            raise CellExcluded(f"{family} cannot link with ROCm, which is for Linux")
        if request.needs.lto and family != "clang":
            raise CellExcluded(f"HIP links with clang, which cannot read {family}'s LTO objects")
        require_cxx11(request)
        installation, architectures = rocm.chosen(), sorted(self.targets(request.cell))
        library = compilers.library_settings(request)
        chooser = compilers.HipCompilerChooser(request, installation, architectures, library)
        as_cxx = _compiles_hip_as_cxx(request.needs.cmake_text)
        sdk = chooser.use_cell_compiler() if as_cxx else chooser.choose()
        settings = _settings(request, installation, ";".join(architectures))
        return replace(sdk, settings=sdk.settings + settings)

    def forward_host_flags(self, flags: Sequence[str], axes: Mapping[str, str]) -> BuildSettings:
        shared = (flag for flag in flags if not flag.startswith(_NOT_FORWARDED))
        return BuildSettings(flags={"HIP": for_host_code(shared)})

    def toolkits(self, host: PlanningHost) -> list[Sdk]:
        return [
            Sdk(version=rocm.version, program=next(iter(rocm.compilers()), None))
            for rocm in rocm.installed()
        ]

    def devices(self, env: Mapping[str, str], host: PlanningHost) -> tuple[GpuDevice, ...]:
        return devices.visible(env)

    def can_run(self, cell: Cell, device: GpuDevice) -> bool:
        return device.architecture in self.targets(cell)

    def selecting(self, uuids: Sequence[str]) -> dict[str, str]:
        return devices.selecting(uuids)

    def targets(self, cell: Cell) -> frozenset[str]:
        return frozenset(cell.backend.spell_architectures(cell.value("backend")))

    def targets_of(self, language: str, command: str) -> frozenset[str] | None:
        as_hip = language == "CXX" and re.search(r"-x ?hip\b|\bhipcc ", command)
        if language != "HIP" and not as_hip:
            return None
        options = re.findall(r"--(?:offload-arch|amdgpu-target|cuda-gpu-arch)=(\S+)", command)
        return frozenset(re.findall(r"gfx\w+", " ".join(options)))


def _compiles_hip_as_cxx(text: str) -> bool:
    """Tell whether the project compiles HIP through hip::device, without CMake's HIP language."""
    return "hip::device" in text and not re.search(r"(project|enable_language)\(.*\bHIP\b", text)


def _settings(request: SdkRequest, found: rocm.RocmInstallation, targets: str) -> BuildSettings:
    """Return the settings that name ROCm, the architectures and the standard."""
    root = str(found.root)
    defines = {
        # Otherwise HIP would choose NVIDIA's platform on a host that has nvcc.
        "CMAKE_HIP_PLATFORM": "amd",
        "CMAKE_HIP_COMPILER_ROCM_ROOT": root,
        "CMAKE_HIP_ARCHITECTURES": targets,
    }
    if request.std:
        defines |= {"CMAKE_HIP_STANDARD": str(request.std), "CMAKE_HIP_STANDARD_REQUIRED": "ON"}
    if re.search(r"find_package\((hip|HIP)\b", request.needs.cmake_text):
        defines |= dict.fromkeys(HipBackend.toolchain_defines, targets)
    return BuildSettings(
        defines=defines,
        env={"HIP_PLATFORM": "amd", "ROCM_PATH": root},
        flags={"HIP": ("-ffast-math",) if request.needs.fast_math else ()},
        search=(("CMAKE_PREFIX_PATH", found.packages),),
    )
