"""Supports the GNU compilers."""

from collections.abc import Mapping
from pathlib import Path

from harness.toolchains.compilers.base import GNU_VERSION, CompilerFamily, version_from
from harness.toolchains.host import HostLibc


class Gcc(CompilerFamily):
    """The compiler family of gcc, for Linux and macOS."""

    name = "gcc"
    drivers = (("g++", "gcc"),)
    homes = ("opt/rh/gcc-toolset-*/root/usr/bin",)
    systems = ("Linux", "Darwin")

    def version(self, macros: Mapping[str, str]) -> str | None:
        is_another = "__clang__" in macros or "__MINGW32__" in macros
        return None if is_another else version_from(macros, GNU_VERSION)

    def packages(self, version: str, system: str) -> tuple[str, ...]:
        return (f"gxx={version}", "binutils") if system == "Linux" else ()

    def fortran_packages(self, version: str) -> tuple[str, ...]:
        # CMake's checks link with LTO, which fails between two versions of gcc.
        return (f"gfortran={version}",)

    def host_libc_files(self, prefix: Path, libc: HostLibc) -> dict[Path, str]:
        flags = f"--sysroot=/ -B{libc.libraries}/ -idirafter {libc.headers}"
        rule = f"\n*self_spec:\n+ %{{!-sysroot=*:{flags}}}\n\n"
        return {specs: specs.read_text() + rule for specs in prefix.glob("lib/gcc/*/*/specs")}
