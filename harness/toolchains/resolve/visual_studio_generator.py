"""Chooses the Visual Studio generator, platform and toolset that build with a cell's compiler.

These generators ignore CMAKE_CXX_COMPILER, so the compiler is named by where it is installed.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from harness.toolchains.build_tools import VISUAL_STUDIO, CMakeGenerator, CMakeRelease
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.host import CellExcluded, CellUnavailable
from harness.toolchains.tables import TABLES

_PLATFORMS = {"x64": "x64", "x86": "Win32", "arm64": "ARM64", "arm": "ARM"}
_HOSTS = {"x64": "x64", "x86": "x86", "arm64": "ARM64"}
# The tens of a toolset's minor version give its name. 14.4x kept that of 14.3x.
_TOOLSETS = {"1": "v141", "2": "v142", "3": "v143", "4": "v143", "5": "v145"}
_CL = re.compile(r"(.*)/VC/Tools/MSVC/(14\.(\d)[\d.]+)/bin/Host(\w+)/(\w+)/cl\.exe", re.IGNORECASE)
_CLANG_CL = re.compile(r"(.*)/VC/Tools/Llvm/(?:(\w+)/)?bin/clang-cl\.exe", re.IGNORECASE)
_USE_NINJA = 'Set generator = "Ninja" for this cell'


def visual_studio_generator(
    asked: str, compiler: Compiler, cmake: CMakeRelease, given: Mapping[str, str]
) -> CMakeGenerator:
    """Return the generator for a compiler, or reject the cell.

    `given` has the cell's defines, and its environment, in which vcvarsall has named its version.
    """
    if compiler.family.name not in ("msvc", "clang-cl"):
        raise CellExcluded(
            f"Visual Studio builds with msvc or clang-cl, not {compiler.family.name}"
        )
    if "CMAKE_HIP_COMPILER" in given:
        raise CellExcluded("CMake's Visual Studio generators cannot build HIP")
    path = str(compiler.cxx).replace("\\", "/")
    if (found := _CL.fullmatch(path)) and found[3] in _TOOLSETS:
        host, target = found[4].lower(), found[5].lower()
        toolset = f"{_TOOLSETS[found[3]]},version={found[2]},host={_HOSTS.get(host, host)}"
    elif found := _CLANG_CL.fullmatch(path):
        target = (found[2] or "x86").lower()
        toolset = f"ClangCL,host={_HOSTS.get(target, target)}"
    else:
        raise CellUnavailable(
            f"{compiler.cxx or compiler} is not part of a Visual Studio, so MSBuild would use "
            f"another compiler. {_USE_NINJA}, or add it with the Visual Studio Installer."
        )
    return CMakeGenerator(
        kind=VISUAL_STUDIO,
        name=_generator_name(asked, compiler, cmake, given),
        platform=_PLATFORMS.get(target, target),
        toolset=toolset + _cuda_toolset(given.get("CMAKE_CUDA_COMPILER")),
        instance=found[1],
    )


def _generator_name(
    asked: str, compiler: Compiler, cmake: CMakeRelease, given: Mapping[str, str]
) -> str:
    """Return CMake's name for the Visual Studio that holds the compiler."""
    named = {name.upper(): value for name, value in given.items()}
    major = named.get("VISUALSTUDIOVERSION", "").partition(".")[0]
    if not (known := TABLES["cmake"]["visual_studio"].get(major)):
        raise CellUnavailable(
            f"no generator is known for the Visual Studio of {compiler.cxx} "
            f"(version {major or 'unknown'}). {_USE_NINJA}."
        )
    name = f"{VISUAL_STUDIO} {major} {known['year']}"
    if asked not in (VISUAL_STUDIO, name):
        raise CellUnavailable(
            f"{compiler} belongs to {name}, not {asked}. Name a compiler of that one, or set "
            f'generator = "{VISUAL_STUDIO}".'
        )
    if not cmake.is_at_least(known["since"]):
        raise CellExcluded(f"{name} needs CMake {known['since']}, not {cmake.version}")
    return name


def _cuda_toolset(compiler: str | None) -> str:
    """Return the part of the toolset that names the cell's CUDA toolkit, if it has one."""
    if not compiler:
        return ""
    toolkit = Path(compiler).parent.parent
    if Path(compiler).stem != "nvcc" or not (toolkit / "extras/visual_studio_integration").is_dir():
        raise CellUnavailable(
            f"{compiler} has no Visual Studio integration, which MSBuild needs for CUDA. "
            f"{_USE_NINJA}, or set CUDA_HOME to a toolkit from NVIDIA's installer."
        )
    return f",cuda={toolkit.as_posix()}"
