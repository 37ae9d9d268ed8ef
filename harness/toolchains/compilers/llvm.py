"""The programs around an LLVM compiler, which conda-forge's comes without."""

from dataclasses import replace
from pathlib import Path

from harness.backends import HOST_COMPILED_LANGUAGES
from harness.model.versions import release
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.host import PlanningHost
from harness.toolchains.search_paths import program_in
from harness.toolchains.settings import BuildSettings


def scanning(cxx: Path) -> BuildSettings:
    """From C++20 on, CMake scans every source for modules, and fails without the scanner."""
    can_scan = any(cxx.resolve().parent.glob("clang-scan-deps*"))
    return BuildSettings(defines={} if can_scan else {"CMAKE_CXX_SCAN_FOR_MODULES": "OFF"})


def tools(
    compiler: Compiler,
    host: PlanningHost,
    *names: str,
    packages: tuple[str, ...] = ("lld", "llvm-tools"),
) -> tuple[list[Path], BuildSettings]:
    """Those of the compiler's own release. There are none until the part's install is done."""
    major = release(compiler.version)[0]
    if compiler.cxx:
        beside = [program_in(compiler.cxx.resolve().parents[1], name) for name in names]
        if all(beside):
            return list(filter(None, beside)), BuildSettings()
    specs = tuple(f"{package}={major}" for package in packages)
    bundle = host.bundle(name=f"{packages[0]} {major}", specs=specs)
    if not bundle.installed:
        return [], host.awaited(bundle, f"install {' and '.join(names)} beside the compiler")
    found = filter(None, (program_in(bundle.prefix, name) for name in names))
    return list(found), BuildSettings(uses=(bundle.prefix,))


def libomp(host: PlanningHost) -> BuildSettings:
    bundle = host.bundle(name="OpenMP", specs=("llvm-openmp",))
    if not bundle.installed:
        return host.awaited(bundle, "install the compiler's OpenMP runtime")
    headers = ("-idirafter", str(bundle.prefix / "include"))
    part = BuildSettings(uses=(bundle.prefix,)).on_default_paths(bundle.prefix)
    return replace(part, flags=dict.fromkeys(("C", "CXX", *HOST_COMPILED_LANGUAGES), headers))
