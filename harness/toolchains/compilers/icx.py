"""Supports Intel's oneAPI compiler."""

from collections.abc import Mapping

from harness.toolchains.compilers.base import Compiler, CompilerFamily, version_from
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings, compiling

_MARK = "__INTEL_LLVM_COMPILER"


class Icx(CompilerFamily):
    """The compiler family of Intel's oneAPI compiler, with gcc-style flags."""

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
        """Add an rpath, so that programs find Intel's libraries without its activation script."""
        assert compiler.cxx
        libraries = compiler.cxx.resolve().parents[1] / "lib"
        return BuildSettings(link_flags=(f"-Wl,-rpath,{libraries}",))

    def openmp(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        return compiling("-qopenmp", link=True)

    def fast_math(self, on: bool) -> BuildSettings:
        """Set the floating-point model either way, since only this family is fast by default."""
        return compiling("-fp-model=fast=2" if on else "-fp-model=precise")
