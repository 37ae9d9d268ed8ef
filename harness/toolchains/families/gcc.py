"""The GNU compilers."""

from collections.abc import Mapping

from harness.toolchains.families.base import Family, version_from


class Gcc(Family):
    name = "gcc"
    cxx = "g++"
    cc = "gcc"
    homes = ("opt/rh/gcc-toolset-*/root/usr/bin",)

    def version(self, macros: Mapping[str, str]) -> str | None:
        if "__clang__" in macros:
            return None
        return version_from(macros, "__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")

    def packages(self, version: str) -> tuple[str, ...]:
        return (f"gxx={version}", "binutils")
