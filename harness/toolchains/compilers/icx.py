"""Intel's oneAPI compiler, with gcc's kind of flags."""

from collections.abc import Mapping

from harness.toolchains.compilers.base import Compiler, CompilerFamily, version_from
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings, compiling

_MARK = "__INTEL_LLVM_COMPILER"


class Icx(CompilerFamily):
    name = "icx"
    drivers = (("icpx", "icx"),)
    homes = ("opt/intel/oneapi/compiler/*/bin", "opt/intel/oneapi/compiler/*/linux/bin")
    systems = ("Linux",)
    lto_flag = "-ipo"
    takes_libomp = True

    def version(self, macros: Mapping[str, str]) -> str | None:
        number = version_from(macros, [_MARK], mark=_MARK) or ""  # 20250302 is 2025.3.2.
        if len(number) != len("YYYYmmpp") or not number.isdecimal():
            return None
        return f"{number[:4]}.{int(number[4:6])}.{int(number[6:])}"

    def packages(self, version: str, system: str) -> tuple[str, ...]:
        return (f"dpcpp_linux-64={version}",)

    def quirks(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """Without Intel's activation script, nothing else leads a program to its libraries."""
        assert compiler.cxx
        return BuildSettings(
            link_flags=(f"-Wl,-rpath,{compiler.cxx.resolve().parents[1] / 'lib'}",)
        )

    def openmp(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        return compiling("-qopenmp", link=True)

    def fast_math(self, on: bool) -> BuildSettings:
        """Alone among the families, it is fast unless it is told otherwise."""
        return compiling("-fp-model=fast=2" if on else "-fp-model=precise")
