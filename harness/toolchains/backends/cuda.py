"""CUDA through nvcc, with the cell's compiler as its host compiler."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.model.architectures import Architecture, cuda_architectures
from harness.model.matrix import Cell
from harness.model.results import Device
from harness.model.versions import satisfies
from harness.toolchains.backends import cuda_components
from harness.toolchains.backends.base import Backend, Demands, Equipment
from harness.toolchains.compilers import Compiler
from harness.toolchains.host import Host
from harness.toolchains.parts import Excluded, Part, Unavailable
from harness.toolchains.tables import TABLES

# `cuda-nvcc` itself would bring a gcc that no cell asked for.
_TOOLKIT = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static")
_TARGET_OPTION = re.compile(r"[-,](?:code|arch|architecture)[= ;]([^\s/;]+)")
_HOMES = ("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT")


class Cuda(Backend):
    kind = "cuda"
    title = "CUDA"

    def equip(
        self, cell: Cell, compiler: Compiler, std: int | None, demands: Demands, host: Host
    ) -> Equipment:
        return _equip(cell, compiler, std, demands, host)

    def toolkits(self, host: Host) -> list[Equipment]:
        found = {nvcc.resolve(): nvcc for nvcc in _host_programs()}.values()
        return [Equipment(version=v, program=p) for p in found if (v := _version(p, host))]

    def devices(self, env: Mapping[str, str], host: Host) -> tuple[Device, ...]:
        return host.nvidia_devices()

    def can_run(self, cell: Cell, device: Device) -> bool:
        built = cuda_architectures(cell.value("backend"))
        return any(each.runs_on(device.capability or 0) for each in built)

    def selecting(self, uuids: Sequence[str]) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ",".join(uuids)}

    def targets(self, cell: Cell) -> frozenset[str]:
        return frozenset(f"sm{each.name}" for each in cuda_architectures(cell.value("backend")))

    def targets_of(self, language: str, command: str) -> frozenset[str] | None:
        if language != "CUDA" and not (language == "CXX" and re.search(r"-x ?cuda\b", command)):
            return None
        options = " ".join(_TARGET_OPTION.findall(command))
        return frozenset(f"sm{name}" for name in re.findall(r"\bsm_(\d+[af]?)\b", options))


def _equip(
    cell: Cell, compiler: Compiler, std: int | None, demands: Demands, host: Host
) -> Equipment:
    if cell.value("cuda_compiler") != "nvcc":
        raise Unavailable("device code can only be built with nvcc. Remove cuda_compiler.")
    wanted = None if cell.value("cuda") == "default" else cell.value("cuda")
    # Nearly every project that compiles kernels as it runs takes NVRTC for granted.
    components = demands.components | {"nvrtc"}
    toolkit = _on_host(wanted, demands.torch_cuda, host)
    toolkit = toolkit or _from_conda(wanted or demands.torch_cuda, components, host)
    if not toolkit.program or not toolkit.version or not compiler.cxx:
        return toolkit
    nvcc, architectures = toolkit.program, cuda_architectures(cell.value("backend"))
    includes = _probe(nvcc, toolkit.version, compiler, architectures, host)
    parts = (
        _settings(nvcc, compiler.cxx, architectures, std, host),
        cuda_components.part(components, toolkit.version, includes, host),
        # Torch looks for a toolkit again, in the old way, and refuses one that differs.
        Part(
            defines={"CUDA_TOOLKIT_ROOT_DIR": str(_root(nvcc, includes))}
            if demands.torch_cuda
            else {}
        ),
    )
    return replace(toolkit, parts=(*toolkit.parts, *parts))


def _on_host(wanted: str | None, torch: str | None, host: Host) -> Equipment | None:
    major = torch and torch.partition(".")[0]
    if wanted and major and not satisfies(wanted, f"=={major}"):
        raise Excluded(f"torch is built for CUDA {torch}, and does not work with CUDA {wanted}")
    others = []
    for nvcc in _host_programs():
        if version := _version(nvcc, host):
            if not (wanted or major) or satisfies(version, f"=={wanted or major}"):
                return Equipment(version=version, program=nvcc)
            others.append(version)
    if others and not wanted:
        raise Unavailable(
            f"torch is built for CUDA {torch}, and the host's toolkit is {others[0]}. "
            f'Add cuda = "{torch}" under [axes], and that one is installed.'
        )
    return None


def _from_conda(wanted: str | None, components: Collection[str], host: Host) -> Equipment:
    wanted = wanted or TABLES["default"]["cuda"]
    release = f"cuda-version={'.'.join(wanted.split('.')[:2])}"
    specs = (*_TOOLKIT, *cuda_components.packages(components), release)
    bundle = host.bundle(name=f"CUDA {wanted}", specs=specs)
    if not bundle.installed:
        offered = host.offer(bundle, "set CUDA_HOME to a toolkit")
        return Equipment(version=offered, parts=(Part(installs=(bundle,)),))
    nvcc = bundle.prefix / "bin" / "nvcc"
    version = _version(nvcc, host)
    if not version:
        raise Unavailable(f"{nvcc} does not work. Remove {bundle.prefix} to install it again.")
    if not satisfies(version, f"=={wanted}"):
        raise Unavailable(f"CUDA {wanted} is not to be had; the nearest is {version}. Name that.")
    return Equipment(version=version, program=nvcc, parts=(Part(uses=(bundle.prefix,)),))


def _root(nvcc: Path, includes: Sequence[Path]) -> Path:
    """The folder with both bin/ and include/, which in conda's layout is not the prefix."""
    roots = [nvcc.resolve().parents[1], *(folder.resolve().parent for folder in includes)]
    complete = (root for root in roots if (root / "include/cuda_runtime.h").exists())
    return next(complete, roots[0])


def _host_programs() -> Iterator[Path]:
    """Every nvcc that the host may have, its default first."""
    named = [os.getenv("CUDACXX", "")]
    named += [f"{os.environ[home]}/bin/nvcc" for home in _HOMES if os.getenv(home)]
    named += [f"{folder}/nvcc" for folder in os.get_exec_path()]
    named += ["/usr/local/cuda/bin/nvcc", "/opt/cuda/bin/nvcc"]
    yield from (Path(found).absolute() for found in map(shutil.which, named) if found)
    yield from sorted(Path("/usr/local").glob("cuda-*/bin/nvcc"), reverse=True)


def _version(nvcc: Path, host: Host) -> str | None:
    found = re.search(r"\bV(\d+\.\d+\.\d+)", host.ask(nvcc, "--version").output)
    return found[1] if found else None


def _settings(
    nvcc: Path, cxx: Path, architectures: Sequence[Architecture], std: int | None, host: Host
) -> Part:
    defines = {
        "CMAKE_CUDA_COMPILER": str(nvcc),
        "CMAKE_CUDA_HOST_COMPILER": str(cxx),
        "CMAKE_CUDA_ARCHITECTURES": ";".join(a.name + "-real" * (not a.ptx) for a in architectures),
    }
    known = map(int, re.findall(r"'c\+\+(\d\d)'", host.ask(nvcc, "--help").output))
    if std and (device_std := max((s for s in known if s <= std), default=None)):
        defines["CMAKE_CUDA_STANDARD"] = str(device_std)
    # An inherited CUDAHOSTCXX would win over the define.
    return Part(defines=defines, env={"CUDACXX": str(nvcc), "CUDAHOSTCXX": str(cxx)})


def _probe(
    nvcc: Path, version: str, compiler: Compiler, architectures: Sequence[Architecture], host: Host
) -> list[Path]:
    """Has nvcc itself judge the host compiler and the architectures. Gives its include folders."""
    targets = [f"-gencode=arch=compute_{a.name},code=sm_{a.name}" for a in architectures]
    # The define is for the kept answer's sake: either program may be a wrapper that never changes.
    flags = [f"-ccbin={compiler.cxx}", f"-DVERSIONS={version}_{compiler.version}", *targets]
    command: list[str | Path] = [nvcc, "-v", *flags, "-M", "-x", "cu", os.devnull]
    answer = host.ask_once(command, about=[nvcc, compiler.cxx or nvcc])
    if answer.ok:
        line = "".join(re.findall(r"^#\$ INCLUDES=(.*)", answer.output, re.MULTILINE))
        return [Path(folder) for folder in re.findall(r'"-I([^"]+)"', line)]
    if said := re.search(
        r"unsupported (GNU|clang) version! ([^!]*?)(!|\. |$)", answer.output, re.M
    ):
        raise Excluded(f"nvcc {version} does not accept {compiler}: {said[2].strip()}")
    if said := re.search(r"Unsupported gpu architecture '\w+?_(\w+)'", answer.output):
        raise Excluded(f"nvcc {version} cannot build for sm{said[1]}")
    said = re.search(r"^(?!#).*(error|fatal).*", answer.output, re.MULTILINE | re.IGNORECASE)
    raise Unavailable(
        f"{nvcc} does not work with {compiler} ({said[0] if said else answer.ending}). "
        "Choose another toolkit with CUDA_HOME or the cuda axis."
    )
