"""LLVM's clang."""

from collections.abc import Mapping
from pathlib import Path

from harness.model.versions import release, satisfies
from harness.toolchains.compilers import llvm
from harness.toolchains.compilers.base import CLANG_VERSION, Compiler, CompilerFamily, version_from
from harness.toolchains.host import HostLibc, PlanningHost
from harness.toolchains.install.conda import CONDA_SUBDIR
from harness.toolchains.settings import BuildSettings
from harness.toolchains.tables import TABLES


class Clang(CompilerFamily):
    name = "clang"
    drivers = (("clang++", "clang"),)
    takes_libomp = True
    homes = (
        "usr/lib/llvm-*/bin",
        "opt/homebrew/opt/llvm*/bin",
        "usr/local/opt/llvm*/bin",
        "Program Files/LLVM/bin",
    )

    def version(self, macros: Mapping[str, str]) -> str | None:
        return version_from(macros, CLANG_VERSION)

    def packages(self, version: str, system: str) -> tuple[str, ...]:
        if system != "Linux":
            return (f"clangxx={version}", f"compiler-rt={version}")
        rows = TABLES["libstdcxx_for_clang"].items()
        gcc = next(headers for clangs, headers in rows if satisfies(version, clangs))
        return (
            f"clangxx={version}",
            f"compiler-rt={version}",
            f"libstdcxx-devel_{CONDA_SUBDIR}={gcc}",
            f"libgcc-devel_{CONDA_SUBDIR}={gcc}",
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

    def stdlib(self, system: str) -> str:
        return {"Darwin": "libc++", "Windows": "Microsoft's STL"}.get(system, "libstdc++")

    def quirks(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        assert compiler.cxx
        return llvm.scanning(compiler.cxx) + BuildSettings(
            flags={"CXX": _misplaced_headers(compiler.cxx)}
        )

    def lto(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        if compiler.system == "Darwin":
            return BuildSettings()
        programs, part = llvm.tools(compiler, host, "ld.lld", "llvm-ar", "llvm-ranlib")
        if not programs:
            return part
        linker, *archivers = programs
        defines = {
            f"CMAKE_{language}_COMPILER_{job}": path.as_posix()
            for language in ("C", "CXX")
            for job, path in zip(("AR", "RANLIB"), archivers, strict=True)
        }
        return part + BuildSettings(
            defines=defines, link_flags=("-fuse-ld=lld", f"--ld-path={linker}")
        )


def _misplaced_headers(cxx: Path) -> tuple[str, ...]:
    """conda-forge's libstdc++ has moved to where its clangs before 16 do not look."""
    if not any(cxx.parent.glob("clang-1[0-5]")):
        return ()
    tops = list(cxx.parent.parent.glob("lib/gcc/*-conda-*/*/include/c++"))
    directories = [*tops, *(own for top in tops for own in top.glob("*-conda-*"))]
    return tuple(word for directory in directories for word in ("-isystem", str(directory)))
