"""CUDA through nvcc, with the cell's compiler as its host compiler."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.model.architectures import Architecture, cuda_architectures
from harness.model.matrix import Cell
from harness.model.versions import satisfies
from harness.toolchains.backends.base import Equipment
from harness.toolchains.compilers import Compiler
from harness.toolchains.conda import Bundle
from harness.toolchains.host import Host
from harness.toolchains.parts import Excluded, Part, Unavailable
from harness.toolchains.tables import TABLES

# `cuda-nvcc` itself would bring a gcc that no cell asked for.
_TOOLKIT = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static")
_HOMES = ("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT")


def equip(cell: Cell, compiler: Compiler, std: int | None, host: Host) -> Equipment:
    if cell.value("cuda_compiler") != "nvcc":
        raise Unavailable("device code can only be built with nvcc. Remove cuda_compiler.")
    wanted = None if cell.value("cuda") == "default" else cell.value("cuda")
    for nvcc in _host_programs():
        version = _version(nvcc, host)
        if version and (not wanted or satisfies(version, f"=={wanted}")):
            return _equip_with(nvcc, version, cell, compiler, std, host)
    wanted = wanted or TABLES["default"]["cuda"]
    specs = (*_TOOLKIT, "cuda-nvrtc-dev", f"cuda-version={'.'.join(wanted.split('.')[:2])}")
    bundle = Bundle(name=f"CUDA {wanted}", specs=specs)
    if not bundle.installed:
        offered = host.offer(bundle, "set CUDA_HOME to a toolkit")
        return Equipment(version=offered, parts=(Part(installs=(bundle,)),))
    nvcc = bundle.prefix / "bin" / "nvcc"
    version = _version(nvcc, host)
    if not version:
        raise Unavailable(f"{nvcc} does not work. Remove {bundle.prefix} to install it again.")
    if not satisfies(version, f"=={wanted}"):
        raise Unavailable(f"CUDA {wanted} is not to be had; the nearest is {version}. Name that.")
    return _equip_with(nvcc, version, cell, compiler, std, host)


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


def _equip_with(
    nvcc: Path, version: str, cell: Cell, compiler: Compiler, std: int | None, host: Host
) -> Equipment:
    if not compiler.cxx:
        return Equipment(version=version, program=nvcc)
    architectures = cuda_architectures(cell.value("backend"))
    includes = _probe(nvcc, version, compiler, architectures, host)
    defines = {
        "CMAKE_CUDA_COMPILER": str(nvcc),
        "CMAKE_CUDA_HOST_COMPILER": str(compiler.cxx),
        "CMAKE_CUDA_ARCHITECTURES": ";".join(a.name + "-real" * (not a.ptx) for a in architectures),
    }
    known = map(int, re.findall(r"'c\+\+(\d\d)'", host.ask(nvcc, "--help").output))
    if std and (device_std := max((s for s in known if s <= std), default=None)):
        defines["CMAKE_CUDA_STANDARD"] = str(device_std)
    # An inherited CUDAHOSTCXX would win over the define.
    env = {"CUDACXX": str(nvcc), "CUDAHOSTCXX": str(compiler.cxx)}
    parts = (Part(defines=defines, env=env), _nvrtc(version, includes, host))
    return Equipment(version=version, program=nvcc, parts=parts)


def _probe(
    nvcc: Path, version: str, compiler: Compiler, architectures: Sequence[Architecture], host: Host
) -> list[Path]:
    """Has nvcc itself judge the host compiler and the architectures. Gives its include folders."""
    targets = [f"-gencode=arch=compute_{a.name},code=sm_{a.name}" for a in architectures]
    answer = host.ask(nvcc, "-v", f"-ccbin={compiler.cxx}", *targets, "-M", "-x", "cu", os.devnull)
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


def _nvrtc(version: str, includes: Sequence[Path], host: Host) -> Part:
    """Minimal toolkits leave NVRTC out. They get the one of their own release beside them."""
    if any((folder / "nvrtc.h").exists() for folder in [*includes, Path("/usr/include")]):
        return Part()
    short = version.rpartition(".")[0]
    specs = ("cuda-nvrtc-dev", f"cuda-version={short}")
    bundle = Bundle(name=f"NVRTC {short}", specs=specs, optional=True)
    if not bundle.installed:
        return host.pending(bundle, pattern="nvrtc", remedy="set CUDA_HOME to a full toolkit")
    root = next(bundle.prefix.glob("targets/*"), bundle.prefix)
    headers = ("-isystem", str(root / "include"))
    return Part(
        flags={"CXX": headers, "CUDA": headers}, search={"CMAKE_LIBRARY_PATH": root / "lib"}
    )
