"""The two device compilers: nvcc around the cell's compiler, or the cell's clang by itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version as version_of
from pathlib import Path

from harness.backends.cuda_architectures import CudaArchitecture
from harness.matrix import STANDARDS
from harness.model.versions import satisfies
from harness.system.process import CommandResult
from harness.toolchains import precedence
from harness.toolchains.backends.base import SdkRequirements
from harness.toolchains.backends.cuda import toolkits
from harness.toolchains.compilers import llvm
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.compilers.flag_syntax import draft_name
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings, CellExcluded, CellUnavailable
from harness.toolchains.try_compile import first_error, try_compile

# A host compiler that nvcc admits may still come with a C++ library that it cannot parse.
_SOURCE = {"trial.cu": "#include <string>\n__global__ void kernel(int* out) { *out = 1; }\n"}
_IGNORES_STANDARD = "flag is not supported with the configured host compiler"
_INCOMPATIBLE = re.compile(
    r"^\S.*(\(\d+\)|:\d+:\d+): (fatal |catastrophic )?error(?!.*(cuda_runtime|No such|cannot open))"
    r"|unsupported CUDA gpu architecture|ptxas.*Unsupported \.version",
    re.MULTILINE,
)


@dataclass(frozen=True, kw_only=True)
class CudaCompileRequest:
    """An installed toolkit and compiler, and what is asked of them."""

    nvcc: Path
    version: str
    compiler: Compiler
    architectures: Sequence[CudaArchitecture]
    std: int | None
    demands: SdkRequirements
    libraries: BuildSettings
    """What the toolkit lacks, and has beside it."""
    host: PlanningHost

    @property
    def cxx(self) -> Path:
        assert self.compiler.cxx
        return self.compiler.cxx


def device_standards(std: int | None, highest: int) -> list[int]:
    """Those that nvcc may be given in a cell of this standard, the best first."""
    if highest > 20 and not _cmake_knows_23():
        highest = 20
    return [each for each in reversed(STANDARDS) if std and each <= min(std, highest)]


def lag(std: int | None, device_std: int | None, version: str) -> BuildSettings:
    text = f"nvcc {version} cannot do C++{std} here, so CUDA sources get C++{device_std} at most"
    return BuildSettings(notes=(text,) if device_std != std else ())


def with_nvcc(order: CudaCompileRequest, highest: int) -> BuildSettings:
    flags = ("-allow-unsupported-compiler",) if order.demands.any_host_compiler else ()
    candidates: Sequence[int | None] = device_standards(order.std, highest) or [None]
    for std in candidates:
        # Stopping at PTX takes a quarter of the time, and has parsed every header by then.
        standard = [f"-std=c++{std}"] if std else []
        outcome = _try(order, order.nvcc, f"-ccbin={order.cxx}", *flags, *standard, "-ptx")
        if _IGNORES_STANDARD not in outcome.output:
            break
    _judge(outcome, f"nvcc {order.version} does not work with {order.compiler}")
    own = BuildSettings(
        defines={"CMAKE_CUDA_HOST_COMPILER": order.cxx.as_posix()},
        env={"CUDAHOSTCXX": str(order.cxx)},  # An inherited one would win over the define.
        flags={"CUDA": ("--use_fast_math",) if order.demands.fast_math else ()},
        notes=lag(order.std, std, order.version).notes,
    )
    return _settings(order, order.nvcc, std) + own


def with_clang(order: CudaCompileRequest) -> BuildSettings:
    root = order.host.once(toolkits.root, order.nvcc, order.host)
    quirks = order.host.once(order.compiler.family.quirks, order.compiler, order.host)
    # It warns of any toolkit newer than itself, and the trial settles whether that matters.
    own: tuple[str, ...] = ("-Wno-unknown-cuda-version",)
    # From 20 on, it leaves PTX out unless told.
    own += tuple(f"--cuda-include-ptx=sm_{each.name}" for each in order.architectures if each.ptx)
    own += quirks.flags.get("CXX", ())
    own += ("-ffast-math",) if order.demands.fast_math else ()
    flags = [f"--cuda-path={root}", *own, *order.libraries.flags.get("CUDA", ())]
    flags += [f"--cuda-gpu-arch=sm_{each.name}" for each in order.architectures]
    flags += [f"-std=gnu++{draft_name(order.std)}"] if order.std else []
    problem = f"{order.compiler} cannot compile this cell's CUDA {order.version} code"
    _judge(_try(order, order.cxx, *flags, "-c"), problem)
    part = BuildSettings(defines={"CUDAToolkit_ROOT": root.as_posix()}, flags={"CUDA": own})
    return _settings(order, order.cxx, order.std) + part + _tools_of(order.nvcc)


def device_linker(compiler: Compiler, host: PlanningHost) -> BuildSettings:
    """From clang 20 on, CMake links device code through a program that is packaged apart."""
    if satisfies(compiler.version, "<20"):
        return BuildSettings()
    packages = ("clang-tools", "llvm-tools")
    found, part = llvm.tools(compiler, host, "clang-linker-wrapper", packages=packages)
    if not part.uses or not compiler.cxx:
        return part
    # It and clang call each other.
    return part + BuildSettings(
        programs=tuple(each.resolve().parent for each in (*found, compiler.cxx))
    )


def _tools_of(nvcc: Path) -> BuildSettings:
    """clang takes ptxas and fatbinary from PATH before it looks in the toolkit."""
    return BuildSettings(programs=(nvcc.resolve().parent,))


def _settings(order: CudaCompileRequest, program: Path, std: int | None) -> BuildSettings:
    defines = {
        "CMAKE_CUDA_COMPILER": program.as_posix(),
        "CMAKE_CUDA_ARCHITECTURES": ";".join(each.for_cmake for each in order.architectures),
    }
    defines |= {"CMAKE_CUDA_STANDARD": str(std)} if std else {}
    return BuildSettings(defines=defines, env={"CUDACXX": str(program)})


def _try(order: CudaCompileRequest, *command: str | Path) -> CommandResult:
    host = order.host
    return host.once(_trial, command, order.nvcc, order.version, order.compiler, host)


def _trial(
    command: tuple[str | Path, ...],
    nvcc: Path,
    version: str,
    compiler: Compiler,
    host: PlanningHost,
) -> CommandResult:
    return try_compile(
        [*command, *_SOURCE],
        _SOURCE,
        about=[nvcc, compiler.cxx or nvcc],
        env=precedence.of(host.once(compiler.family.quirks, compiler, host) + _tools_of(nvcc)),
        versions=f"{version} {compiler}",
    )


@cache
def _cmake_knows_23() -> bool:
    return bool(satisfies(version_of("cmake"), ">=4.4"))


def _judge(outcome: CommandResult, problem: str) -> None:
    """An error in their own headers is between the two, and would be the same on any host."""
    if outcome.ok:
        return
    said = f"{problem} ({first_error(outcome)})."
    if _INCOMPATIBLE.search(outcome.output):
        raise CellExcluded(f"{said} Choose another compiler, or another toolkit on the cuda axis.")
    raise CellUnavailable(f"{said} Choose another toolkit with CUDA_HOME or the cuda axis.")
