"""The two device compilers: nvcc around the cell's compiler, or the cell's clang by itself."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version as version_of
from pathlib import Path

from harness.matrix.values import STANDARDS
from harness.model.architectures import Architecture
from harness.model.matrix import Override
from harness.model.versions import satisfies
from harness.system.process import Outcome
from harness.toolchains import layers
from harness.toolchains.backends import cuda_toolkits
from harness.toolchains.backends.base import Demands
from harness.toolchains.compilers import Compiler
from harness.toolchains.host import Host
from harness.toolchains.parts import Excluded, Part, Unavailable
from harness.toolchains.trials import first_error, trial

# A host compiler that nvcc admits may still come with a C++ library that it cannot parse.
_SOURCE = {"trial.cu": "#include <string>\n__global__ void kernel(int* out) { *out = 1; }\n"}
_IGNORES_STANDARD = "flag is not supported with the configured host compiler"
_INCOMPATIBLE = re.compile(
    r"^\S.*(\(\d+\)|:\d+:\d+): (fatal |catastrophic )?error(?!.*(cuda_runtime|No such|cannot open))"
    r"|unsupported CUDA gpu architecture|ptxas.*Unsupported \.version",
    re.MULTILINE,
)
_CMAKE_FOR_CUDA_23 = ">=4.4"


@dataclass(frozen=True, kw_only=True)
class Order:
    """An installed toolkit and compiler, and what is asked of them."""

    nvcc: Path
    version: str
    compiler: Compiler
    architectures: Sequence[Architecture]
    std: int | None
    demands: Demands
    libraries: Part
    """What the toolkit lacks, and has beside it."""
    host: Host

    @property
    def cxx(self) -> Path:
        assert self.compiler.cxx
        return self.compiler.cxx


def device_standards(std: int | None, highest: int) -> list[int]:
    """Those that nvcc may be given in a cell of this standard, the best first."""
    if not satisfies(version_of("cmake"), _CMAKE_FOR_CUDA_23):
        highest = min(highest, 20)
    return [each for each in reversed(STANDARDS) if std and each <= min(std, highest)]


def lag(std: int | None, device_std: int | None, version: str) -> Part:
    text = f"CUDA sources are given C++{device_std}, the most that nvcc {version} can do here"
    return Part(notes=(text,) if device_std != std else ())


def with_nvcc(order: Order, highest: int) -> Part:
    flags = ("-allow-unsupported-compiler",) if order.demands.any_host_compiler else ()
    own = order.compiler.family.quirks(order.compiler, order.host)
    env = layers.environment(Override(), [own], Override())
    candidates: Sequence[int | None] = device_standards(order.std, highest) or [None]
    for std in candidates:
        standard = [f"-std=c++{std}"] if std else []
        outcome = _try(order, [order.nvcc, f"-ccbin={order.cxx}", *flags, *standard], env)
        if _IGNORES_STANDARD not in outcome.output:
            break
    _judge(outcome, f"nvcc {order.version} does not work with {order.compiler}")
    # An inherited CUDAHOSTCXX would win over the define.
    return (
        _settings(order, order.nvcc, std)
        + lag(order.std, std, order.version)
        + Part(
            defines={"CMAKE_CUDA_HOST_COMPILER": order.cxx.as_posix()},
            env={"CUDAHOSTCXX": str(order.cxx)},
            flags={"CUDA": ("--use_fast_math",) if order.demands.fast_math else ()},
        )
    )


def with_clang(order: Order) -> Part:
    root = cuda_toolkits.root(order.nvcc, order.host)
    # clang takes ptxas and fatbinary from PATH before it looks in the toolkit.
    part = order.compiler.family.quirks(order.compiler, order.host)
    part = Part(
        defines={"CUDAToolkit_ROOT": root.as_posix()},
        flags={"CUDA": (*part.flags.get("CXX", ()), *["-ffast-math"] * order.demands.fast_math)},
        programs=(order.nvcc.resolve().parent,),
    )
    flags = [f"--cuda-path={root}", *(f"--cuda-gpu-arch=sm_{a.name}" for a in order.architectures)]
    flags += [*part.flags["CUDA"], *order.libraries.flags.get("CUDA", ())]
    flags += [f"-std=c++{ {23: '2b', 26: '2c'}.get(order.std, order.std) }"] if order.std else []
    env = layers.environment(Override(), [part], Override())
    outcome = _try(order, [order.cxx, *flags], env)
    _judge(outcome, f"{order.compiler} cannot compile this cell's CUDA {order.version} code")
    return _settings(order, order.cxx, order.std) + part


def _settings(order: Order, program: Path, std: int | None) -> Part:
    defines = {
        "CMAKE_CUDA_COMPILER": program.as_posix(),
        "CMAKE_CUDA_ARCHITECTURES": ";".join(each.for_cmake for each in order.architectures),
    }
    defines |= {"CMAKE_CUDA_STANDARD": str(std)} if std else {}
    return Part(defines=defines, env={"CUDACXX": str(program)})


def _try(order: Order, command: Sequence[str | Path], env: Mapping[str, str]) -> Outcome:
    return trial(
        [*command, "-c", *_SOURCE],
        _SOURCE,
        about=[order.nvcc, order.cxx],
        env=env,
        versions=f"{order.version} {order.compiler}",
    )


def _judge(outcome: Outcome, problem: str) -> None:
    """An error in their own headers is between the two, and would be the same on any host."""
    if outcome.ok:
        return
    said = f"{problem} ({first_error(outcome)})."
    if _INCOMPATIBLE.search(outcome.output):
        raise Excluded(f"{said} Choose another compiler, or another toolkit on the cuda axis.")
    raise Unavailable(f"{said} Choose another toolkit with CUDA_HOME or the cuda axis.")
