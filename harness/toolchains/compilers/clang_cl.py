"""Supports clang-cl, on Windows and as a cross compiler."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.toolchains.compilers import llvm, visual_studio
from harness.toolchains.compilers.base import CLANG_VERSION, Compiler, CompilerFamily, version_from
from harness.toolchains.compilers.clang import Clang
from harness.toolchains.compilers.flag_syntax import MicrosoftFlagSyntax
from harness.toolchains.host import CellUnavailable, PlanningHost
from harness.toolchains.settings import BuildSettings, MissingDependencyHint, compiling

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
    """The compiler family of clang-cl, which is clang with MSVC's flags and ABI."""

    name = "clang-cl"
    drivers = (("clang-cl", "clang-cl"),)
    homes = Clang.homes
    target = "Windows"
    syntax = MicrosoftFlagSyntax()
    stdlib = "Microsoft's STL"
    # Only the driver knows the sanitizers' libraries, and CMake calls the linker itself.
    sanitizers = ()

    def version(self, macros: Mapping[str, str]) -> str | None:
        return version_from(macros, CLANG_VERSION) if "_MSC_FULL_VER" in macros else None

    def directories(self, system: str) -> Iterable[Path]:
        yield from super().directories(system)
        if system == "Windows":
            yield from (root / "VC/Tools/Llvm/x64/bin" for root in visual_studio.installations())

    def packages(self, version: str, system: str) -> tuple[str, ...]:
        return (f"clang={version}", f"lld={version}", f"llvm-tools={version}")

    def modules(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        return llvm.module_scanner(compiler, host)

    def openmp(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """Add the OpenMP runtime's directory, since CMake calls the linker without the driver."""
        layer = super().openmp(compiler, host)
        root = compiler.cxx.resolve().parents[1] if compiler.cxx else None
        if host.system != "Windows" or (root and not (root / "lib/libomp.lib").exists()):
            raise CellUnavailable("this clang-cl has no libomp.lib. Use LLVM's own, on Windows.")
        if not root:
            return layer
        search = f"/LIBPATH:{root / 'lib'}"
        return layer + BuildSettings(link_flags=(search,), programs=(root / "bin",))

    def quirks(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        assert compiler.cxx
        programs, layer = llvm.tools(compiler, host, *_TOOLS.values())
        paths = map(Path.as_posix, programs)
        layer += BuildSettings(defines=dict(zip(_TOOLS, paths, strict=False)))
        layer += visual_studio.DEFAULT_FLAGS + llvm.module_scanning(compiler.cxx)
        if any(compiler.cxx.parent.glob("*-conda-*.cfg")):
            layer += compiling("--no-default-config")  # conda-forge's config has flags for Linux.
        if host.system != "Windows":
            layer += BuildSettings(link_flags=("/manifest:no",))
        if os.getenv("INCLUDE") and os.getenv("LIB"):
            return layer
        if host.system != "Windows":
            return layer + _without_sdk(host)
        if directory := next(visual_studio.toolset_dirs(), None):
            return layer + visual_studio.developer_environment(directory)
        raise CellUnavailable("clang-cl needs Microsoft's headers. Install the C++ Build Tools.")


def _without_sdk(host: PlanningHost) -> BuildSettings:
    """Return settings for building with no Windows SDK.

    MinGW's import libraries give access to the system's DLLs, but its headers do not work here.
    """
    layer = BuildSettings(
        defines={"CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY"},
        flags={"C": ("/GS-",), "CXX": ("/GS-",)},
        link_flags=("/nodefaultlib",),
        hints=(_NEEDS_SDK,),
        notes=(_NO_SDK,),
    )
    directory = Path("/usr/x86_64-w64-mingw32/lib")
    if not (directory / _IMPORTS[0]).exists():
        conda_env = host.conda_env("MinGW's libraries", "mingw-w64-ucrt-x86_64-crt-git")
        if not conda_env.installed:
            remedy = "set INCLUDE and LIB to a copy of the Windows SDK"
            return layer + host.install_required(conda_env, remedy)
        directory = next(conda_env.prefix.rglob(_IMPORTS[0])).parent
        layer += BuildSettings(uses=(conda_env.prefix,))
    libraries = " ".join(f'"{directory / name}"' for name in _IMPORTS)
    names = ("CMAKE_C_STANDARD_LIBRARIES", "CMAKE_CXX_STANDARD_LIBRARIES")
    return layer + BuildSettings(defines=dict.fromkeys(names, libraries))
