"""Supports Apple's clang."""

from collections.abc import Mapping

from harness.toolchains.compilers.base import CLANG_VERSION, Compiler, CompilerFamily, version_from
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings, compiling


class AppleClang(CompilerFamily):
    """The compiler family of Apple's clang, whose version numbers follow Xcode and not LLVM."""

    name = "appleclang"
    drivers = (("clang++", "clang"),)
    homes = (
        "Applications/Xcode*.app/Contents/Developer/Toolchains/XcodeDefault.xctoolchain/usr/bin",
        "Library/Developer/CommandLineTools/usr/bin",
    )
    systems = ("Darwin",)
    remedy = "install Xcode or its command line tools"
    stdlib = "libc++"
    takes_libomp = True
    sanitizers = ("address", "thread", "undefined")

    def version(self, macros: Mapping[str, str]) -> str | None:
        return version_from(macros, CLANG_VERSION, mark="__apple_build_version__")

    def openmp(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """Pass -fopenmp straight to the frontend, since Apple's driver rejects it."""
        return compiling("-Xclang", "-fopenmp") + BuildSettings(link_flags=("-lomp",))
