"""Chooses the clang that compiles a cell's HIP sources, by asking each what it can do."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.model.matrix import Cell
from harness.toolchains.backends.base import Sdk
from harness.toolchains.backends.hip.rocm import RocmInstallation
from harness.toolchains.compilers import host_libc
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.compilers.flag_syntax import draft_name
from harness.toolchains.compilers.registry import FAMILIES
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import (
    BuildSettings,
    CellExcluded,
    CellUnavailable,
    MissingDependencyHint,
)
from harness.toolchains.tables import TABLES

_GCC_SANITIZERS = "asan;lsan;tsan;ubsan"
# The standard headers are those that an old clang most often fails to read in a new library.
_HEADERS = ("hip/hip_runtime.h", "algorithm", "chrono", "memory", "string", "vector")
_LINKING = (
    MissingDependencyHint(
        pattern=r"(?s)HIP compiler.*(cannot find -lomp|-qopenmp)",
        reason=(
            "CMake links with the HIP compiler, which does not have this cell's OpenMP. Install "
            "libomp for that clang and use gcc or clang, or turn openmp off for HIP cells."
        ),
    ),
    MissingDependencyHint(
        pattern=r"undefined reference to .main'|file format not recognized",
        reason="CMake links with the HIP compiler, which may not read this compiler's LTO objects",
        certain=False,
    ),
)


@dataclass(frozen=True, kw_only=True)
class HipCompileRequest:
    """What a HIP compiler has to be able to do."""

    rocm: RocmInstallation
    architectures: tuple[str, ...]
    std: int | None
    library: BuildSettings
    """What gives it the C++ library of the cell's compiler."""


def library(cell: Cell, compiler: Compiler, host: PlanningHost) -> BuildSettings:
    """The HIP compiler also links, so objects of both compilers must agree on the library."""
    if not compiler.cxx:
        return BuildSettings()
    libcxx = ("-stdlib=libc++",) if cell.value("stdlib") == "libc++" else ()
    search = host.ask(compiler.cxx, *libcxx, "-v", "-dM", "-E", "-x", "c++", os.devnull).output
    directories = re.findall(
        r"^ (/.*/c\+\+(?:/.*)?)$", search.partition("#include <")[2], re.MULTILINE
    )
    headers = [f"-stdlib++-isystem{os.path.realpath(directory)}" for directory in directories]
    name = "libc++.so" if libcxx else "libstdc++.so"
    file = Path(host.ask(compiler.cxx, f"-print-file-name={name}").output.strip())
    linking = [f"-L{file.parent.resolve()}"] if file.is_absolute() else []
    linking += [] if "#define __PIE__" in search else ["-no-pie"]
    # CMake gives the same flags to compile and to link.
    flags = (
        "--start-no-unused-arguments",
        *libcxx,
        *headers,
        *linking,
        "--end-no-unused-arguments",
    )
    # A program may have only one runtime for sanitizers, and the HIP compiler links its own.
    theirs = {f"CMAKE_{x}_IMPLICIT_LINK_LIBRARIES_EXCLUDE": _GCC_SANITIZERS for x in ("C", "CXX")}
    return BuildSettings(flags={"HIP": flags}, env=theirs, lacks=_LINKING)


def with_own(compiler: Compiler, order: HipCompileRequest, host: PlanningHost) -> Sdk:
    why = "the project links hip::device, so the cell's compiler has to compile HIP"
    if compiler.family.name != "clang":
        raise CellExcluded(f"{why}, which only clang can")
    libraries = order.rocm.device_libraries
    if compiler.cxx and (fault := _fault(compiler.cxx, libraries, order, host)):
        raise CellUnavailable(f"{why}. That is {fault}. Give the path of ROCm's own clang++.")
    own = BuildSettings(env={"HIP_DEVICE_LIB_PATH": str(libraries)} if libraries else {})
    return Sdk(version=order.rocm.version, program=compiler.cxx, parts=(own,))


def with_compiler(order: HipCompileRequest, host: PlanningHost) -> Sdk:
    """The one that HIPCXX names; else ROCm's own, if that can do the job; else conda-forge's."""
    libraries = order.rocm.device_libraries
    if named := os.getenv("HIPCXX"):
        clang = Path(shutil.which(named) or named).absolute()
        if fault := _fault(clang, libraries, order, host):
            raise CellUnavailable(f"HIPCXX names {fault}. Name a clang that can, or unset it.")
        return _equipment(clang, libraries, order)
    faults = []
    for clang in order.rocm.compilers():
        if not (fault := _fault(clang, libraries, order, host)):
            return _equipment(clang, libraries, order)
        faults.append(fault)
    return _from_conda(order, f"{order.rocm} has {faults[0] if faults else 'no clang'}", host)


def _from_conda(order: HipCompileRequest, why: str, host: PlanningHost) -> Sdk:
    table, family = TABLES["hip_compiler"], FAMILIES["clang"]
    title, remedy = f"clang {table['clang']} for HIP", "set ROCM_PATH to a newer ROCm"
    if unknown := set(order.architectures).difference(table["architectures"].split()):
        raise CellUnavailable(
            f"{why}, and conda-forge's {title} does not know {min(unknown)}. "
            f"Check the name, or {remedy}."
        )
    bundle = host.bundle(
        name=title,
        specs=(*family.packages(table["clang"], host.system), *table["packages"]),
        finish=partial(host_libc.adopt, family, host.libc) if host.libc else None,
    )
    note = f"{why}, so conda-forge's {title} is used, with that runtime"
    if not bundle.installed:
        try:
            host.offer(bundle, remedy)
        except CellUnavailable as error:
            raise CellUnavailable(f"{why}; {error}") from None
        return Sdk(
            version=order.rocm.version, parts=(BuildSettings(installs=(bundle,), notes=(note,)),)
        )
    clang, libraries = bundle.prefix / "bin/clang++", bundle.prefix / "lib/amdgcn/bitcode"
    if fault := _fault(clang, libraries, order, host):
        raise CellUnavailable(
            f"{why}, and conda-forge has {fault}. Use an older compiler or standard, or {remedy}."
        )
    return _equipment(clang, libraries, order, BuildSettings(uses=(bundle.prefix,), notes=(note,)))


def _equipment(
    clang: Path, libraries: Path | None, order: HipCompileRequest, *parts: BuildSettings
) -> Sdk:
    own = BuildSettings(
        defines={"CMAKE_HIP_COMPILER": str(clang)},
        env={"HIPCXX": str(clang)},
        flags={"HIP": tuple(_paths(order.rocm, libraries))},
    )
    return Sdk(version=order.rocm.version, program=clang, parts=(own, order.library, *parts))


def _paths(rocm: RocmInstallation, libraries: Path | None) -> Iterator[str]:
    yield f"--rocm-path={rocm.root}"
    if libraries:
        yield f"--rocm-device-lib-path={libraries}"


def _fault(
    clang: Path, libraries: Path | None, order: HipCompileRequest, host: PlanningHost
) -> str | None:
    """The compiler and what it cannot do, in its own words. Two questions, which cells share."""
    building = [f"--offload-arch={name}" for name in order.architectures]
    building += ["-nogpuinc", "-c", "-o", os.devnull]
    reading = [f"-std=c++{draft_name(order.std)}"] if order.std else []
    reading += [*order.library.flags.get("HIP", ()), *(f"-include{name}" for name in _HEADERS)]
    reading += ["--cuda-host-only", "-fsyntax-only"]
    questions = {
        f"build for {'+'.join(order.architectures)}": building,
        "read this cell's headers": reading,
    }
    common = [*_paths(order.rocm, libraries), "-x", "hip", os.devnull]
    about = [clang, order.rocm.root / "include/hip", *filter(None, [libraries])]
    for task, flags in questions.items():
        answer = host.ask_once([clang, *flags, *common], about=about)
        if not answer.ok:
            said = re.search(r"error: ([^;\n]*)", answer.output)
            return f"{clang}, which cannot {task} ({said[1] if said else answer.ending})"
    return None
