"""Finds or installs the LLVM tools and runtimes that conda-forge's clang comes without."""

from dataclasses import replace
from pathlib import Path

from harness.backends import HOST_COMPILED_LANGUAGES
from harness.model.versions import release, satisfies
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.host import PlanningHost
from harness.toolchains.search_paths import program_in
from harness.toolchains.settings import BuildSettings

_SCANS = "CMAKE_CXX_SCAN_FOR_MODULES"


def module_scanning(cxx: Path) -> BuildSettings:
    """Turn module scanning off if the compiler has no clang-scan-deps.

    From C++20 on, CMake scans every source for modules, and fails without the scanner.
    """
    return BuildSettings(defines={} if _has_scanner(cxx) else {_SCANS: "OFF"})


def module_scanner(compiler: Compiler, host: PlanningHost) -> BuildSettings:
    """Provide clang-scan-deps, which comes apart from clang and which CMake needs for modules."""
    if not compiler.cxx or _has_scanner(compiler.cxx) or satisfies(compiler.version, "<16"):
        return BuildSettings()
    found, layer = tools(compiler, host, "clang-scan-deps", package="clang-tools")
    defines = {"CMAKE_CXX_COMPILER_CLANG_SCAN_DEPS": found[0].as_posix()} if found else {}
    return layer + BuildSettings(defines=defines, withdrawn=(_SCANS,))


def _has_scanner(cxx: Path) -> bool:
    return any(cxx.resolve().parent.glob("clang-scan-deps*"))


def tools(
    compiler: Compiler, host: PlanningHost, *names: str, package: str = "lld"
) -> tuple[list[Path], BuildSettings]:
    """Return these LLVM programs of the compiler's release, and the settings that they need.

    If they are not beside the compiler, they come from `package` and llvm-tools. The list is empty
    until those are installed.
    """
    major = release(compiler.version)[0]
    if compiler.cxx:
        beside = [program_in(compiler.cxx.resolve().parents[1], name) for name in names]
        if all(beside):
            return list(filter(None, beside)), BuildSettings()
    conda_env = host.conda_env(f"{package} {major}", f"{package}={major}", f"llvm-tools={major}")
    if not conda_env.installed:
        remedy = f"install {' and '.join(names)} beside the compiler"
        return [], host.install_required(conda_env, remedy)
    found = filter(None, (program_in(conda_env.prefix, name) for name in names))
    return list(found), BuildSettings(uses=(conda_env.prefix,))


def libomp(host: PlanningHost) -> BuildSettings:
    """Return the settings that install or use LLVM's OpenMP runtime from conda-forge."""
    conda_env = host.conda_env("OpenMP", "llvm-openmp")
    if not conda_env.installed:
        return host.install_required(conda_env, "install the compiler's OpenMP runtime")
    # As one word, since nvcc would take a second for a source file.
    headers = (f"-idirafter{conda_env.prefix / 'include'}",)
    layer = BuildSettings(uses=(conda_env.prefix,)).on_default_paths(conda_env.prefix)
    return replace(layer, flags=dict.fromkeys(("C", "CXX", *HOST_COMPILED_LANGUAGES), headers))
