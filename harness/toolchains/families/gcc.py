"""The GNU compilers."""

from collections.abc import Mapping
from pathlib import Path

from harness.toolchains.families.base import Family, HostLibc, version_from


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

    def hosted(self, prefix: Path, libc: HostLibc) -> dict[Path, str]:
        flags = f"--sysroot=/ -B{libc.libraries}/ -idirafter {libc.headers}"
        rule = f"\n*self_spec:\n+ %{{!-sysroot=*:{flags}}}\n\n"
        return {specs: specs.read_text() + rule for specs in prefix.glob("lib/gcc/*/*/specs")}
