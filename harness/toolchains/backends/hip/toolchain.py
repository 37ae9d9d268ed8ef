"""HIP for AMD GPUs. A clang compiles the HIP sources, and the cell's compiler all others."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.model.matrix import Cell
from harness.model.results import GpuDevice
from harness.toolchains.backends.base import BackendToolchain, Sdk, SdkRequirements, for_host_code
from harness.toolchains.backends.hip import compilers, devices, rocm
from harness.toolchains.backends.hip.compilers import HipCompileRequest
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings, CellExcluded, CellUnavailable

_HOST_COMPILERS = ("gcc", "clang", "icx")
# icx's own spellings, and what would need a second OpenMP runtime in one program.
_ONLY_THEIRS = ("-fp-model", "-qopenmp", "-fopenmp")


class HipToolchain(BackendToolchain):
    """Finds the host's ROCm, and a clang that can compile the cell's HIP sources."""

    driver_lists_gpus = True
    doctor_value = "hip-gfx90a"

    def equip(
        self,
        cell: Cell,
        compiler: Compiler,
        std: int | None,
        demands: SdkRequirements,
        host: PlanningHost,
    ) -> Sdk:
        if host.system != "Linux":
            raise CellUnavailable("the harness builds HIP only on Linux. Run this cell there.")
        if compiler.family.name not in _HOST_COMPILERS:
            raise CellExcluded(f"{compiler.family.name} cannot link with ROCm, which is for Linux")
        if demands.lto and compiler.family.name != "clang":
            raise CellExcluded(
                f"HIP's clang links, and cannot read {compiler.family.name}'s objects for lto"
            )
        order = HipCompileRequest(
            rocm=rocm.chosen(),
            architectures=tuple(sorted(self.targets(cell))),
            std=std,
            library=compilers.library(cell, compiler, host),
        )
        if _compiles_hip_as_cxx(demands.cmake_text):
            equipment = compilers.with_own(compiler, order, host)
        else:
            equipment = compilers.with_compiler(order, host)
        return replace(equipment, parts=(*equipment.parts, _settings(order, demands)))

    def forwarding(self, flags: Sequence[str], axes: Mapping[str, str]) -> BuildSettings:
        shared = (flag for flag in flags if not flag.startswith(_ONLY_THEIRS))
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
    return "hip::device" in text and not re.search(r"(project|enable_language)\(.*\bHIP\b", text)


def _settings(order: HipCompileRequest, demands: SdkRequirements) -> BuildSettings:
    root, architectures = str(order.rocm.root), ";".join(order.architectures)
    defines = {
        # Where there is an nvcc, HIP would take that.
        "CMAKE_HIP_PLATFORM": "amd",
        "CMAKE_HIP_COMPILER_ROCM_ROOT": root,
        "CMAKE_HIP_ARCHITECTURES": architectures,
    }
    if order.std:
        defines |= {"CMAKE_HIP_STANDARD": str(order.std), "CMAKE_HIP_STANDARD_REQUIRED": "ON"}
    if re.search(r"find_package\((hip|HIP)\b", demands.cmake_text):
        # hip::device takes its architectures from the first, and in older releases the second.
        defines |= dict.fromkeys(("GPU_TARGETS", "AMDGPU_TARGETS"), architectures)
    return BuildSettings(
        defines=defines,
        env={"HIP_PLATFORM": "amd", "ROCM_PATH": root},
        flags={"HIP": ("-ffast-math",) if demands.fast_math else ()},
        search=(("CMAKE_PREFIX_PATH", order.rocm.packages),),
    )
