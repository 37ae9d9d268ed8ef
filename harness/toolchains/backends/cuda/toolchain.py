"""Builds CUDA cells, and runs them on NVIDIA's GPUs."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from harness.backends.cuda import NATIVE
from harness.backends.cuda_architectures import (
    as_backend,
    cuda_architectures,
    read_cuda_architectures,
)
from harness.launcher.preprocess import nvcc_steps
from harness.launcher.settings import NVCC
from harness.model.gpu_reading import GpuReading
from harness.model.matrix import Cell, InferredSetting, OverrideRule, ProjectSettings
from harness.model.results import GpuDevice
from harness.model.versions import satisfies
from harness.toolchains.backends import base
from harness.toolchains.backends.base import Sdk, SdkRequest, SdkRequirements
from harness.toolchains.backends.cuda import (
    architecture_sets,
    compilers,
    component_use,
    driver_stubs,
    support,
    toolkits,
)
from harness.toolchains.backends.cuda.components import component_settings
from harness.toolchains.backends.cuda.devices import find_nvidia_gpus, visible_nvidia_gpus
from harness.toolchains.backends.cuda.driver import usable_devices
from harness.toolchains.backends.cuda.readings import follow_nvidia_gpus
from harness.toolchains.backends.cuda.support import NvccSupport, advice
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.host import CellExcluded, CellUnavailable, PlanningHost
from harness.toolchains.settings import BuildSettings
from harness.toolchains.tables import TABLES

_TARGET_OPTION = re.compile(r"[-,](?:gencode|code|arch|architecture)[= ;]([^\s/;]+)")
_WITH_PTX = re.compile(r"-(?:arch|architecture)[= ;]sm_(\w+)")
_FLAG_VARIABLES = ("CUDAFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_FLAGS_IN_SCRIPT = re.compile(r"^set\((?:CUDA_NVCC_FLAGS|nvcc_flags) .*", re.MULTILINE)


class CudaToolchain(base.BackendToolchain):
    """Finds or installs a CUDA toolkit, and compiles device code with nvcc or clang."""

    compiler_helpers = ("ptxas", "fatbinary")
    driver_lists_gpus = True
    other_releases = "any release that conda-forge has, when the cuda axis names it"

    def infer(
        self, project: ProjectSettings, cmake_text: str, headers: Callable[[], Collection[str]]
    ) -> list[InferredSetting]:
        if project.cuda_components is not None:
            return []
        used = component_use.linked(cmake_text) | component_use.included(headers())
        if names := tuple(sorted(used - {toolkits.ALWAYS})):
            reason = "the project links them or includes their headers"
            return [InferredSetting(key="cuda_components", value=names, reason=reason)]
        return []

    def add_requirements(
        self, common: SdkRequirements, project: ProjectSettings, settings: OverrideRule
    ) -> SdkRequirements:
        flags = [{**os.environ, **settings.env}.get(name, "") for name in _FLAG_VARIABLES]
        flags += [settings.defines.get("CMAKE_CUDA_FLAGS", ""), *settings.cuda_flags]
        components = frozenset(project.cuda_components or ())
        is_unchecked = "-allow-unsupported-compiler" in " ".join(flags)
        return replace(common, components=components, any_host_compiler=is_unchecked)

    def for_this_host(self, value: str, host: PlanningHost) -> str:
        if value != NATIVE:
            return value
        if not (devices := host.remember(visible_nvidia_gpus)):
            raise CellUnavailable(
                "cuda-native builds for this host's GPUs, and none is visible. "
                "Name an architecture, as in cuda-sm90."
            )
        capabilities = [device.capability or 0 for device in devices]
        return as_backend(read_cuda_architectures("native", capabilities))

    def resolve_sdk(self, request: SdkRequest) -> Sdk:
        cell, compiler, host, std, needs = request
        _check_family(cell, compiler)
        base.require_cxx11(request)
        by_clang = cell.value("cuda_compiler") == "clang"
        # clang's own headers include one of cuRAND's.
        components = needs.components | {toolkits.ALWAYS} | ({"curand"} if by_clang else set())
        toolkit = _choose_toolkit(request, components)
        nvcc, version = toolkit.program, toolkit.version or ""
        limits = self.limits(toolkit, host)
        _check_limits(request, version, limits)
        highest = max((each.std for each in limits), default=20)
        libraries = BuildSettings()
        if nvcc:
            by_name = host.once(component_use.links_by_name, needs.cmake_text)
            libraries += host.once(component_settings, components, nvcc, version, by_name, host)
            libraries += host.once(driver_stubs.driver_settings, components, host)
        if by_clang:
            libraries += host.once(compilers.device_linker, compiler, host)
        if not nvcc or not compiler.cxx or (by_clang and libraries.installs):
            device_std = next(iter(compilers.device_standards(std, highest)), None)
            notes = () if by_clang else compilers.lower_standard_notes(std, device_std, version)
            settings = libraries + BuildSettings(notes=notes)
        else:
            setup = compilers.CudaCompilerSetup(request, nvcc, version, compiler.cxx)
            settings = setup.with_clang(libraries) if by_clang else setup.with_nvcc(highest)
            if needs.torch_cuda:
                # torch looks for a toolkit again, in the old way, and rejects one that differs.
                root = toolkits.root(nvcc, host).as_posix()
                settings += BuildSettings(defines={"CUDA_TOOLKIT_ROOT_DIR": root})
            settings += libraries
        program = compiler.cxx if by_clang else nvcc
        return replace(toolkit, program=program, settings=toolkit.settings + settings)

    def limits(self, toolkit: Sdk, host: PlanningHost) -> list[NvccSupport]:
        """Return the limits of each release that the toolkit may be, if any are known."""
        nvcc, version = toolkit.program, toolkit.version or ""
        if not nvcc:
            return support.read_from_table(version)
        return host.once(support.read_from_nvcc, nvcc, version, host)

    def record_fields(self, cell: Cell, sdk: Sdk) -> dict[str, str | None]:
        is_nvcc = sdk.program and cell.value("cuda_compiler") == "nvcc"
        return {"cuda": sdk.version, "nvcc": str(sdk.program) if is_nvcc else None}

    def forward_host_flags(self, flags: Sequence[str], axes: Mapping[str, str]) -> BuildSettings:
        if axes["cuda_compiler"] == "clang":
            return BuildSettings(flags={"CUDA": base.for_host_code(flags)})
        # nvcc splits what it passes on at commas.
        apart = [f.replace(",", f",{f.partition('=')[0]}=") for f in flags]
        return BuildSettings(flags={"CUDA": tuple(f"-Xcompiler={flag}" for flag in apart)})

    def toolkits(self, host: PlanningHost) -> list[Sdk]:
        return [*toolkits.on_host(host), *toolkits.in_cache(host)]

    def describe(
        self, sdk: Sdk, compilers: Sequence[Compiler], host: PlanningHost
    ) -> dict[str, Any]:
        if not sdk.version or not (rows := self.limits(sdk, host)):
            return {}
        limits, families = rows[-1], TABLES["nvcc_families"].get(host.system, ())
        accepted = (c for c in compilers if c.cxx and c.family.name in families and limits.takes(c))
        numbered = sorted(limits.architectures, key=lambda name: (int(name.rstrip("af")), name))
        return {
            "host_compilers": {family: limits.hosts.get(family, "") for family in families},
            "accepts": [*dict.fromkeys(map(str, accepted))],
            "highest_standard": limits.std,
            "architectures": [f"sm{name}" for name in numbered],
        }

    def dry_run(self, cell: Cell, env: Mapping[str, str]) -> base.CompilerDryRun | None:
        if cell.value("cuda_compiler") != "nvcc":
            return None
        host = ["-ccbin", env["CUDAHOSTCXX"]] if "CUDAHOSTCXX" in env else []
        arguments = ["--dryrun", *host, "-x", "cu", os.devnull]
        return base.CompilerDryRun(NVCC, arguments, lambda listing: nvcc_steps(listing.encode()))

    def devices(self, env: Mapping[str, str], host: PlanningHost) -> tuple[GpuDevice, ...]:
        return host.remember(find_nvidia_gpus).devices

    def missing_driver(self, loader_output: str) -> str:
        return driver_stubs.missing_driver(loader_output)

    def is_driver_stub(self, file: Path) -> bool:
        return driver_stubs.is_stub(file)

    def can_run(self, cell: Cell, device: GpuDevice) -> bool:
        value, capability = cell.value("backend"), device.capability
        if value == NATIVE or capability is None:
            return True
        return any(each.runs_on(capability) for each in cuda_architectures(value))

    def usable(
        self, devices: Sequence[GpuDevice], request: base.DeviceRequest
    ) -> tuple[Sequence[GpuDevice], str]:
        return usable_devices(devices, request)

    def admits_one_process(self, device: GpuDevice, host: PlanningHost) -> bool:
        return device.uuid in host.remember(find_nvidia_gpus).exclusive

    def follow(
        self, devices: Sequence[GpuDevice], report: Callable[[GpuReading | None], None], stop: Event
    ) -> None:
        follow_nvidia_gpus(devices, report, stop)

    def selecting(self, uuids: Sequence[str]) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ",".join(uuids)}

    def targets(self, cell: Cell) -> frozenset[str]:
        built = cuda_architectures(cell.value("backend"))
        ptx = {f"ptx{each.name}" for each in built if each.ptx}
        return frozenset(f"sm{each.name}" for each in built) | ptx

    def targets_of(self, language: str, command: str) -> frozenset[str] | None:
        if language != "CUDA" and not (language == "CXX" and re.search(r"-x ?cuda\b", command)):
            return None
        # In -gencode, only `code` says what is kept.
        command = re.sub(r"arch=compute_\w+,code=", "", command)
        options = " ".join(_TARGET_OPTION.findall(command))
        binaries = re.findall(r"\b(?:sm|lto)_(\d+[af]?)\b", options)
        ptx = {*re.findall(r"\bcompute_(\w+)", options), *_WITH_PTX.findall(command)}
        ptx -= set(re.findall(r"--no-cuda-include-ptx=sm_(\w+)", command))
        return frozenset([*(f"sm{name}" for name in binaries), *(f"ptx{name}" for name in ptx)])

    def set_named_in(self, command: str) -> str | None:
        return architecture_sets.architecture_set_in(command)

    def targets_of_set(self, command: str, env: Mapping[str, str]) -> frozenset[str]:
        name = self.set_named_in(command)
        return architecture_sets.members_of(name, env) if name else frozenset()

    def stand_in(self, target: str, command: str) -> str | None:
        is_by_major = self.set_named_in(command) == "all-major"
        return f"{target[:-1]}0" if is_by_major and re.fullmatch(r"sm\d+", target) else None

    def host_compiler_of(self, command: str) -> str | None:
        named: list[str] = re.findall(r'(?:-ccbin|--compiler-bindir)[= ]("[^"]*"|\S+)', command)
        return named[-1] if named else None

    def flags_in_script(self, command: str) -> str | None:
        """Read the CMake script through which the old FindCUDA compiles a source."""
        if script := re.search(r"-P (\S+_generated_\S+\.cmake)", command):
            with suppress(OSError):
                text = Path(script[1]).read_text("utf-8", "replace")
                return " ".join(_FLAGS_IN_SCRIPT.findall(text))
        return None


def _choose_toolkit(request: SdkRequest, components: frozenset[str]) -> Sdk:
    """Choose the toolkit that the cell's cuda axis asks for, or else the default one."""
    cell, host = request.cell, request.host
    wanted = None if cell.value("cuda") == "default" else cell.value("cuda")
    try:
        return host.once(toolkits.choose, wanted, request.needs.torch_cuda, components, host)
    except CellUnavailable:
        # A cell that no host could build counts as excluded, even without its toolkit here.
        if wanted:
            _check_limits(request, wanted, support.read_from_table(wanted))
        raise


def _check_family(cell: Cell, compiler: Compiler) -> None:
    """Exclude the cell if CUDA cannot work with its compiler family or its standard library."""
    family = compiler.family.name
    if cell.value("stdlib") == "libc++":
        raise CellExcluded("CUDA's headers do not support libc++")
    if cell.value("cuda_compiler") == "clang":
        if family != "clang":
            raise CellExcluded(
                f"cuda_compiler = clang also compiles host code, but this cell uses {family}"
            )
    elif family not in TABLES["nvcc_families"].get(compiler.system, ("gcc", "clang")):
        raise CellExcluded(f"nvcc does not accept {family} as its host compiler")


def _check_headers(clang: Compiler, version: str) -> None:
    """Exclude the cell if its clang is too old for the headers of this CUDA version."""
    for versions, first in TABLES["clang_for_cuda"].items():
        if satisfies(version, versions) and satisfies(clang.version, f"<{first}"):
            raise CellExcluded(
                f"{clang} cannot read the headers of CUDA {version}, which need clang {first}. "
                "Use that clang, or an older toolkit on the cuda axis."
            )


def _check_limits(request: SdkRequest, version: str, limits: Sequence[NvccSupport]) -> None:
    """Exclude the cell if every release that the toolkit may be rejects its compiler or GPUs."""
    cell, compiler = request.cell, request.compiler
    by_clang = cell.value("cuda_compiler") == "clang"
    if by_clang:
        _check_headers(compiler, version)
    names = [each.name for each in cuda_architectures(cell.value("backend"))]
    any_host = request.needs.any_host_compiler or by_clang

    def suits(row: NvccSupport) -> bool:
        return (any_host or row.takes(compiler)) and row.architectures.issuperset(names)

    if not limits or any(map(suits, limits)):
        return
    for name in names:
        if not any(name in row.architectures for row in limits):
            raise CellExcluded(f"nvcc {version} cannot build for sm{name}.{advice(suits)}")
    family = compiler.family.name
    takes = f"{family}{limits[-1].hosts[family]}" if family in limits[-1].hosts else "no other"
    problem = f"nvcc {version} does not accept {compiler}: it takes {takes}."
    raise base.HostCompilerRefused(problem + advice(suits))
