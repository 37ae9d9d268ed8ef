"""clang with cl's flags, for Microsoft's ABI."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.toolchains.compilers import llvm, visual_studio
from harness.toolchains.compilers.base import CLANG_VERSION, Compiler, CompilerFamily, version_from
from harness.toolchains.compilers.clang import Clang
from harness.toolchains.compilers.flag_syntax import MicrosoftFlagSyntax
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import (
    BuildSettings,
    CellUnavailable,
    MissingDependencyHint,
    compiling,
)

_TOOLS = {"CMAKE_LINKER": "lld-link", "CMAKE_AR": "llvm-lib", "CMAKE_RC_COMPILER": "llvm-rc"}
_IMPORTS = ("libkernel32.a", "libmsvcrt.a")
_NO_SDK = (
    "this host has no Windows SDK, so only code that includes no system header and defines "
    "mainCRTStartup can be built"
)
_NEEDS_SDK = MissingDependencyHint(
    pattern=r"'(\w+|(std\w+|assert|ctype|errno|malloc|math|string|time|[Ww]indows)\.h)' file not"
    r" found|undefined symbol: (mainCRTStartup|_DllMainCRTStartup)",
    reason=f"{_NO_SDK}. Set INCLUDE and LIB to a copy of the SDK, or use mingw.",
)


class ClangCl(CompilerFamily):
    name = "clang-cl"
    drivers = (("clang-cl", "clang-cl"),)
    homes = Clang.homes
    target = "Windows"
    dialect = MicrosoftFlagSyntax()
    # Only its driver knows their libraries, and CMake calls the linker itself.
    sanitizers = ()

    def version(self, macros: Mapping[str, str]) -> str | None:
        return version_from(macros, CLANG_VERSION) if "_MSC_FULL_VER" in macros else None

    def directories(self, system: str) -> Iterable[Path]:
        yield from super().directories(system)
        if system == "Windows":
            yield from (root / "VC/Tools/Llvm/x64/bin" for root in visual_studio.installations())

    def packages(self, version: str, system: str) -> tuple[str, ...]:
        return (f"clang={version}", f"lld={version}", f"llvm-tools={version}")

    def stdlib(self, system: str) -> str:
        return "Microsoft's STL"

    def openmp(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """Its driver would name the runtime's directory, but CMake calls the linker itself."""
        part = super().openmp(compiler, host)
        root = compiler.cxx.resolve().parents[1] if compiler.cxx else None
        if host.system != "Windows" or (root and not (root / "lib/libomp.lib").exists()):
            raise CellUnavailable("this clang-cl has no libomp.lib. Use LLVM's own, on Windows.")
        if root:
            part += BuildSettings(
                link_flags=(f"/LIBPATH:{root / 'lib'}",), programs=(root / "bin",)
            )
        return part

    def quirks(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        assert compiler.cxx
        programs, part = llvm.tools(compiler, host, *_TOOLS.values())
        part += BuildSettings(defines=dict(zip(_TOOLS, map(Path.as_posix, programs), strict=False)))
        part += visual_studio.DEFAULT_FLAGS + llvm.scanning(compiler.cxx)
        if any(compiler.cxx.parent.glob("*-conda-*.cfg")):
            part += compiling("--no-default-config")  # That has flags for Linux.
        if host.system != "Windows":
            part += BuildSettings(link_flags=("/manifest:no",))
        if os.getenv("INCLUDE") and os.getenv("LIB"):
            return part
        if host.system != "Windows":
            return part + _without_sdk(host)
        if directory := next(visual_studio.toolset_dirs(), None):
            return part + visual_studio.developer_environment(directory)
        raise CellUnavailable("clang-cl needs Microsoft's headers. Install the C++ Build Tools.")


def _without_sdk(host: PlanningHost) -> BuildSettings:
    """MinGW's import libraries reach the system's DLLs. Its headers are of no use."""
    part = BuildSettings(
        defines={"CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY"},
        flags={"C": ("/GS-",), "CXX": ("/GS-",)},
        link_flags=("/nodefaultlib",),
        lacks=(_NEEDS_SDK,),
        notes=(_NO_SDK,),
    )
    directory = Path("/usr/x86_64-w64-mingw32/lib")
    if not (directory / _IMPORTS[0]).exists():
        bundle = host.bundle(name="MinGW's libraries", specs=("mingw-w64-ucrt-x86_64-crt-git",))
        if not bundle.installed:
            return part + host.awaited(bundle, "set INCLUDE and LIB to a copy of the Windows SDK")
        directory = next(bundle.prefix.rglob(_IMPORTS[0])).parent
        part += BuildSettings(uses=(bundle.prefix,))
    libraries = " ".join(f'"{directory / name}"' for name in _IMPORTS)
    names = ("CMAKE_C_STANDARD_LIBRARIES", "CMAKE_CXX_STANDARD_LIBRARIES")
    return part + BuildSettings(defines=dict.fromkeys(names, libraries))
