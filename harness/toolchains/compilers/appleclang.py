"""Apple's clang, whose versions are Xcode's and not LLVM's."""

from collections.abc import Mapping

from harness.toolchains.compilers.base import CLANG_VERSION, Compiler, CompilerFamily, version_from
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings, compiling


class AppleClang(CompilerFamily):
    name = "appleclang"
    drivers = (("clang++", "clang"),)
    homes = (
        "Applications/Xcode*.app/Contents/Developer/Toolchains/XcodeDefault.xctoolchain/usr/bin",
        "Library/Developer/CommandLineTools/usr/bin",
    )
    systems = ("Darwin",)
    remedy = "install Xcode or its command line tools"
    takes_libomp = True
    sanitizers = ("address", "thread", "undefined")

    def version(self, macros: Mapping[str, str]) -> str | None:
        return version_from(macros, CLANG_VERSION, mark="__apple_build_version__")

    def stdlib(self, system: str) -> str:
        return "libc++"

    def openmp(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """Its driver refuses -fopenmp."""
        return compiling("-Xclang", "-fopenmp") + BuildSettings(link_flags=("-lomp",))
