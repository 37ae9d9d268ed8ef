"""NVIDIA's GPUs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.model.architectures import cuda_architectures
from harness.model.matrix import Cell
from harness.model.results import Device
from harness.model.versions import satisfies
from harness.toolchains.backends import cuda_compilers, cuda_components, cuda_limits, cuda_toolkits
from harness.toolchains.backends.base import Backend, Demands, Equipment, for_host_code
from harness.toolchains.backends.cuda_compilers import Order, with_clang, with_nvcc
from harness.toolchains.backends.cuda_devices import visible_devices
from harness.toolchains.backends.cuda_limits import Limits, advice
from harness.toolchains.families.base import Compiler
from harness.toolchains.host import Host
from harness.toolchains.parts import Excluded, Part, Unavailable
from harness.toolchains.tables import TABLES

_TARGET_OPTION = re.compile(r"[-,](?:gencode|code|arch|architecture)[= ;]([^\s/;]+)")
_WITH_PTX = re.compile(r"-(?:arch|architecture)[= ;]sm_(\w+)")


class Cuda(Backend):
    kind = "cuda"
    title = "CUDA"

    def equip(
        self, cell: Cell, compiler: Compiler, std: int | None, demands: Demands, host: Host
    ) -> Equipment:
        _check_family(cell, compiler)
        by_clang = cell.value("cuda_compiler") == "clang"
        components = _components(demands, by_clang=by_clang)
        toolkit = _toolkit(cell, compiler, demands, components, host)
        nvcc, version = toolkit.program, toolkit.version or ""
        limits = self.limits(toolkit, host)
        _check_limits(cell, compiler, demands, version, limits)
        highest = max((each.std for each in limits), default=20)
        program = compiler.cxx if by_clang else nvcc
        libraries = Part()
        if nvcc:
            libraries += host.once(cuda_components.part, components, nvcc, version, host)
        if by_clang:
            libraries += host.once(cuda_compilers.device_linker, compiler, host)
        if not nvcc or not compiler.cxx or (by_clang and libraries.installs):
            device_std = next(iter(cuda_compilers.device_standards(std, highest)), None)
            note = Part() if by_clang else cuda_compilers.lag(std, device_std, version)
            return replace(toolkit, program=program, parts=(*toolkit.parts, libraries, note))
        order = Order(
            nvcc=nvcc,
            version=version,
            compiler=compiler,
            architectures=cuda_architectures(cell.value("backend")),
            std=std,
            demands=demands,
            libraries=libraries,
            host=host,
        )
        part = with_clang(order) if by_clang else with_nvcc(order, highest)
        if demands.torch_cuda:
            part += _for_torch(nvcc, host)
        return replace(toolkit, program=program, parts=(*toolkit.parts, part, libraries))

    def limits(self, toolkit: Equipment, host: Host) -> list[Limits]:
        """One for each release that it may be. The table has none for a newer one."""
        nvcc, version = toolkit.program, toolkit.version or ""
        if not nvcc:
            return cuda_limits.tabled(version)
        return host.once(cuda_limits.own_word, nvcc, version, host)

    def forwarding(self, flags: Sequence[str], cuda_compiler: str) -> Part:
        if cuda_compiler == "clang":
            return Part(flags={"CUDA": for_host_code(flags)})
        # nvcc splits what it passes on at commas.
        apart = [f.replace(",", f",{f.partition('=')[0]}=") for f in flags]
        return Part(flags={"CUDA": tuple(f"-Xcompiler={flag}" for flag in apart)})

    def toolkits(self, host: Host) -> list[Equipment]:
        return list(cuda_toolkits.on_host(host))

    def devices(self, env: Mapping[str, str], host: Host) -> tuple[Device, ...]:
        return host.remember(visible_devices)

    def can_run(self, cell: Cell, device: Device) -> bool:
        built = cuda_architectures(cell.value("backend"))
        return any(each.runs_on(device.capability or 0) for each in built)

    def selecting(self, uuids: Sequence[str]) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ",".join(uuids)}

    def targets(self, cell: Cell) -> frozenset[str]:
        built = cuda_architectures(cell.value("backend"))
        return frozenset(
            [*(f"sm{a.name}" for a in built), *(f"ptx{a.name}" for a in built if a.ptx)]
        )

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


def _components(demands: Demands, *, by_clang: bool) -> frozenset[str]:
    # Nearly every project that compiles kernels as it runs takes NVRTC for granted, and clang's
    # own headers include one of cuRAND's.
    return demands.components | ({"nvrtc", "curand"} if by_clang else {"nvrtc"})


def _for_torch(nvcc: Path, host: Host) -> Part:
    """It looks for a toolkit again, in the old way, and refuses one that differs."""
    return Part(defines={"CUDA_TOOLKIT_ROOT_DIR": cuda_toolkits.root(nvcc, host).as_posix()})


def _toolkit(
    cell: Cell, compiler: Compiler, demands: Demands, components: frozenset[str], host: Host
) -> Equipment:
    wanted = None if cell.value("cuda") == "default" else cell.value("cuda")
    try:
        return host.once(cuda_toolkits.choose, wanted, demands.torch_cuda, components, host)
    except Unavailable:
        # A cell that could be built nowhere is excluded, though its toolkit is not here.
        if wanted:
            _check_limits(cell, compiler, demands, wanted, cuda_limits.tabled(wanted))
        raise


def _check_family(cell: Cell, compiler: Compiler) -> None:
    family = compiler.family.name
    if cell.value("stdlib") == "libc++":
        raise Excluded("CUDA's headers refuse libc++")
    if cell.value("cuda_compiler") == "clang":
        if family != "clang":
            raise Excluded(
                f"as the device compiler, clang would compile host code too, in a {family} cell"
            )
    elif family not in TABLES["nvcc_families"].get(compiler.system, ("gcc", "clang")):
        raise Excluded(f"nvcc does not accept {family} as its host compiler")


def _check_headers(clang: Compiler, version: str) -> None:
    for toolkits, first in TABLES["clang_for_cuda"].items():
        if satisfies(version, toolkits) and satisfies(clang.version, f"<{first}"):
            raise Excluded(
                f"{clang} cannot read the headers of CUDA {version}, which need clang {first}. "
                "Use that, or an older toolkit on the cuda axis."
            )


def _check_limits(
    cell: Cell, compiler: Compiler, demands: Demands, version: str, limits: Sequence[Limits]
) -> None:
    """Refuses only what every release that the toolkit may be would refuse."""
    by_clang = cell.value("cuda_compiler") == "clang"
    if by_clang:
        _check_headers(compiler, version)
    names = [each.name for each in cuda_architectures(cell.value("backend"))]
    any_host = demands.any_host_compiler or by_clang

    def suits(row: Limits) -> bool:
        return (any_host or row.takes(compiler)) and row.architectures.issuperset(names)

    if not limits or any(map(suits, limits)):
        return
    for name in names:
        if not any(name in row.architectures for row in limits):
            raise Excluded(f"nvcc {version} cannot build for sm{name}.{advice(suits)}")
    family = compiler.family.name
    takes = f"{family}{limits[-1].hosts[family]}" if family in limits[-1].hosts else "no other"
    raise Excluded(f"nvcc {version} does not accept {compiler}: it takes {takes}.{advice(suits)}")
