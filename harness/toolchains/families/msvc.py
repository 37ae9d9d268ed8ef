"""Microsoft's compiler."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.toolchains.families import visual_studio
from harness.toolchains.families.base import Compiler, Family, version_from
from harness.toolchains.families.dialects import Microsoft
from harness.toolchains.host import Host
from harness.toolchains.parts import Part


class Msvc(Family):
    name = "msvc"
    drivers = (("cl", "cl"),)
    systems = ("Windows",)
    target = "Windows"
    remedy = "install Visual Studio or its Build Tools, with that toolset for C++"
    dialect = Microsoft()
    sanitizers = ("address",)
    lto_flag = "/GL"

    def version(self, macros: Mapping[str, str]) -> str | None:
        number = version_from(macros, ["_MSC_FULL_VER"]) or ""  # 194435207 is 19.44.35207.
        if "__clang__" in macros or len(number) < len("MMmmb") or not number.isdecimal():
            return None
        return f"{number[:2]}.{int(number[2:4])}.{int(number[4:])}"

    def folders(self, system: str) -> Iterable[Path]:
        return visual_studio.toolset_folders()

    def stdlib(self, system: str) -> str:
        return "Microsoft's STL"

    def quirks(self, compiler: Compiler, host: Host) -> Part:
        assert compiler.cxx
        environment = visual_studio.developer_environment(compiler.cxx.parent)
        return visual_studio.DEFAULT_FLAGS + environment
