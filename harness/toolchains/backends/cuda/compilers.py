"""Sets up the compiler for CUDA sources: nvcc around the cell's compiler, or the cell's clang."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version as version_of
from pathlib import Path

from harness.backends.cuda_architectures import cuda_architectures
from harness.matrix import STANDARDS
from harness.model.versions import satisfies
from harness.system.process import CommandResult
from harness.toolchains import precedence
from harness.toolchains.backends.base import HostCompilerRefused, SdkRequest
from harness.toolchains.backends.cuda import toolkits
from harness.toolchains.compilers import llvm
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.compilers.flag_syntax import draft_name
from harness.toolchains.host import CellUnavailable, PlanningHost
from harness.toolchains.settings import BuildSettings
from harness.toolchains.try_compile import first_error, try_compile

# A host compiler that nvcc accepts may still come with a C++ library that it cannot parse.
_SOURCE = {"trial.cu": "#include <string>\n__global__ void kernel(int* out) { *out = 1; }\n"}
_IGNORES_STANDARD = "flag is not supported with the configured host compiler"
_INCOMPATIBLE = re.compile(
    r"^\S.*(\(\d+\)|:\d+:\d+): (fatal |catastrophic )?error(?!.*(cuda_runtime|No such|cannot open))"
    r"|unsupported CUDA gpu architecture|ptxas.*Unsupported \.version",
    re.MULTILINE,
)


@dataclass(frozen=True)
class CudaCompilerSetup:
    """An installed CUDA toolkit and C++ compiler, which are tried together for one cell."""

    request: SdkRequest
    nvcc: Path
    version: str
    cxx: Path

    def with_nvcc(self, highest: int) -> BuildSettings:
        """Return the settings for nvcc, with the best standard up to `highest` that works."""
        _, compiler, _, wanted, needs = self.request
        flags = ("-allow-unsupported-compiler",) if needs.any_host_compiler else ()
        candidates: Sequence[int | None] = device_standards(wanted, highest) or [None]
        for std in candidates:
            # Stopping at PTX takes a quarter of the time, and has parsed every header by then.
            standard = [f"-std=c++{std}"] if std else []
            result = self._try(self.nvcc, f"-ccbin={self.cxx}", *flags, *standard, "-ptx")
            if _IGNORES_STANDARD not in result.output:
                break
        _reject_if_failed(result, f"nvcc {self.version} does not work with {compiler}")
        return self._settings(self.nvcc, std) + BuildSettings(
            defines={"CMAKE_CUDA_HOST_COMPILER": self.cxx.as_posix()},
            env={"CUDAHOSTCXX": str(self.cxx)},  # An inherited one would win over the define.
            flags={"CUDA": ("--use_fast_math",) if needs.fast_math else ()},
            notes=lower_standard_notes(wanted, std, self.version),
        )

    def with_clang(self, libraries: BuildSettings) -> BuildSettings:
        """Return the settings for clang. `libraries` adds the toolkit's missing components."""
        cell, compiler, host, std, needs = self.request
        architectures = cuda_architectures(cell.value("backend"))
        root = host.once(toolkits.root, self.nvcc, host)
        # clang warns about any toolkit newer than itself. The trial shows whether that matters.
        own: tuple[str, ...] = ("-Wno-unknown-cuda-version",)
        # From version 20 on, clang leaves PTX out by default.
        own += tuple(f"--cuda-include-ptx=sm_{each.name}" for each in architectures if each.ptx)
        own += host.once(compiler.family.quirks, compiler, host).flags.get("CXX", ())
        own += ("-ffast-math",) if needs.fast_math else ()
        flags = [f"--cuda-path={root}", *own, *libraries.flags.get("CUDA", ())]
        flags += [f"--cuda-gpu-arch=sm_{each.name}" for each in architectures]
        flags += [f"-std=gnu++{draft_name(std)}"] if std else []
        problem = f"{compiler} cannot compile this cell's CUDA {self.version} code"
        _reject_if_failed(self._try(self.cxx, *flags, "-c"), problem)
        layer = BuildSettings(defines={"CUDAToolkit_ROOT": root.as_posix()}, flags={"CUDA": own})
        layer += host.once(_library_architecture, self.cxx, compiler.version, host)
        return self._settings(self.cxx, std) + layer + _tools_of(self.nvcc)

    def _settings(self, program: Path, std: int | None) -> BuildSettings:
        """Return the settings that name the device compiler, the architectures and the standard."""
        architectures = cuda_architectures(self.request.cell.value("backend"))
        defines = {"CMAKE_CUDA_COMPILER": program.as_posix()}
        defines["CMAKE_CUDA_ARCHITECTURES"] = ";".join(each.for_cmake for each in architectures)
        defines |= {"CMAKE_CUDA_STANDARD": str(std)} if std else {}
        return BuildSettings(defines=defines, env={"CUDACXX": str(program)})

    def _try(self, *command: str | Path) -> CommandResult:
        """Compile the trial source, once for all the cells that have this command."""
        compiler, host = self.request.compiler, self.request.host
        return host.once(_trial, command, self.nvcc, self.version, compiler, host)


def device_standards(std: int | None, highest: int) -> list[int]:
    """List the standards that nvcc may be given in a cell of this standard, the highest first."""
    if highest > 20 and not _cmake_knows_23():
        highest = 20
    return [each for each in reversed(STANDARDS) if std and each <= min(std, highest)]


def lower_standard_notes(std: int | None, device_std: int | None, version: str) -> tuple[str, ...]:
    """Return a note if CUDA sources get a lower standard than the cell's."""
    text = f"nvcc {version} has no C++{std} here, so CUDA sources get C++{device_std} at most"
    return (text,) if device_std != std else ()


def device_linker(compiler: Compiler, host: PlanningHost) -> BuildSettings:
    """Provide clang-linker-wrapper, a separate package that CMake needs from clang 20 on."""
    if satisfies(compiler.version, "<20"):
        return BuildSettings()
    found, layer = llvm.tools(compiler, host, "clang-linker-wrapper", package="clang-tools")
    if not layer.uses or not compiler.cxx:
        return layer
    # The wrapper and clang call each other, so both go on PATH.
    directories = tuple(each.resolve().parent for each in (*found, compiler.cxx))
    return layer + BuildSettings(programs=directories)


def _library_architecture(clang: Path, version: str, host: PlanningHost) -> BuildSettings:
    """Name the directory under /usr/lib in which the distribution keeps its libraries.

    CMake reads it off the link of a trial program. With clang 20 or later for CUDA, it may link no
    trial, for any language, and would then find none of those libraries.
    """
    if satisfies(version, "<20"):
        return BuildSettings()
    answer = host.ask(clang, "-print-file-name=crt1.o")
    found = re.search(r"/lib/(\w+-linux-\w+)/crt1\.o$", answer.output, re.MULTILINE)
    return BuildSettings(defines={"CMAKE_LIBRARY_ARCHITECTURE": found[1]} if found else {})


def _tools_of(nvcc: Path) -> BuildSettings:
    """Put the toolkit first on PATH, since clang looks there first for ptxas and fatbinary."""
    return BuildSettings(programs=(nvcc.resolve().parent,))


def _trial(
    command: Sequence[str | Path], nvcc: Path, version: str, compiler: Compiler, host: PlanningHost
) -> CommandResult:
    quirks = host.once(compiler.family.quirks, compiler, host)
    env = precedence.environment_of(quirks + _tools_of(nvcc))
    about, versions = [nvcc, compiler.cxx or nvcc], f"{version} {compiler}"
    return try_compile([*command, *_SOURCE], _SOURCE, about=about, env=env, versions=versions)


@cache
def _cmake_knows_23() -> bool:
    return bool(satisfies(version_of("cmake"), ">=4.4"))


def _reject_if_failed(result: CommandResult, problem: str) -> None:
    """Reject the cell if a trial compile failed.

    An error in the headers shows that the compiler and the toolkit are incompatible on any host, so
    the cell is excluded. Any other error makes it unavailable.
    """
    if result.ok:
        return
    error = f"{problem} ({first_error(result)})."
    if _INCOMPATIBLE.search(result.output):
        advice = "Choose another compiler, or another toolkit on the cuda axis."
        raise HostCompilerRefused(f"{error} {advice}")
    raise CellUnavailable(f"{error} Choose another toolkit with CUDA_HOME or the cuda axis.")
