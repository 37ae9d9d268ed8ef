"""Supports Microsoft's compiler."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.toolchains.compilers import visual_studio
from harness.toolchains.compilers.base import Compiler, CompilerFamily, version_from
from harness.toolchains.compilers.flag_syntax import MicrosoftFlagSyntax
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings


class Msvc(CompilerFamily):
    """The compiler family of Microsoft's cl, which is found through Visual Studio."""

    name = "msvc"
    drivers = (("cl", "cl"),)
    systems = ("Windows",)
    target = "Windows"
    remedy = "install Visual Studio or its Build Tools, with that toolset for C++"
    syntax = MicrosoftFlagSyntax()
    sanitizers = ("address",)
    stdlib = "Microsoft's STL"
    lto_flag = "/GL"

    def version(self, macros: Mapping[str, str]) -> str | None:
        number = version_from(macros, ["_MSC_FULL_VER"]) or ""  # 194435207 is 19.44.35207.
        if "__clang__" in macros or len(number) < len("MMmmb") or not number.isdecimal():
            return None
        return f"{number[:2]}.{int(number[2:4])}.{int(number[4:])}"

    def directories(self, system: str) -> Iterable[Path]:
        return visual_studio.toolset_dirs()

    def quirks(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        assert compiler.cxx
        environment = visual_studio.developer_environment(compiler.cxx.parent)
        return visual_studio.DEFAULT_FLAGS + environment
