"""LLVM's clang."""

from collections.abc import Mapping
from pathlib import Path

from harness.model.versions import release, satisfies
from harness.toolchains.conda import SUBDIR
from harness.toolchains.families.base import Family, HostLibc, version_from
from harness.toolchains.parts import Part
from harness.toolchains.tables import TABLES


class Clang(Family):
    name = "clang"
    cxx = "clang++"
    cc = "clang"
    homes = ("usr/lib/llvm-*/bin",)

    def version(self, macros: Mapping[str, str]) -> str | None:
        return version_from(macros, "__clang_major__", "__clang_minor__", "__clang_patchlevel__")

    def packages(self, version: str) -> tuple[str, ...]:
        rows = TABLES["libstdcxx_for_clang"].items()
        gcc = next(headers for clangs, headers in rows if satisfies(version, clangs))
        return (
            f"clangxx={version}",
            f"compiler-rt={version}",
            f"libstdcxx-devel_{SUBDIR}={gcc}",
            f"libgcc-devel_{SUBDIR}={gcc}",
            "binutils",
        )

    def libcxx_packages(self, version: str) -> tuple[str, ...]:
        # Not every release has one, and an older one works.
        return (f"libcxx-devel<{release(version)[0] + 1}",)

    def hosted(self, prefix: Path, libc: HostLibc) -> dict[Path, str]:
        # Without the second flag, it would take the host's libstdc++ headers too.
        flags = f'--sysroot=/\n"--gcc-toolchain={prefix}"\n'
        general = (prefix / "bin" / f"{triple.name}.cfg" for triple in prefix.glob("*-linux-gnu"))
        return dict.fromkeys([*prefix.glob("bin/*-linux-gnu*.cfg"), *general], flags)

    def quirks(self, cxx: Path) -> Part:
        # From C++20 on, CMake scans every source for modules, and fails without this program.
        can_scan = any(cxx.resolve().parent.glob("clang-scan-deps*"))
        return Part(
            defines={} if can_scan else {"CMAKE_CXX_SCAN_FOR_MODULES": "OFF"},
            flags={"CXX": _misplaced_headers(cxx)},
        )


def _misplaced_headers(cxx: Path) -> tuple[str, ...]:
    """conda-forge's libstdc++ has moved to where its clangs before 16 do not look."""
    if not any(cxx.parent.glob("clang-1[0-5]")):
        return ()
    tops = list(cxx.parent.parent.glob("lib/gcc/*-conda-*/*/include/c++"))
    folders = [*tops, *(own for top in tops for own in top.glob("*-conda-*"))]
    return tuple(word for folder in folders for word in ("-isystem", str(folder)))
