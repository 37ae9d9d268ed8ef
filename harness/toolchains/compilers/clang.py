"""Supports LLVM's clang."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.model.versions import release, satisfies
from harness.toolchains.compilers import llvm
from harness.toolchains.compilers.base import CLANG_VERSION, Compiler, CompilerFamily, version_from
from harness.toolchains.host import HostLibc, PlanningHost
from harness.toolchains.install.conda import CONDA_SUBDIR
from harness.toolchains.settings import BuildSettings
from harness.toolchains.tables import TABLES

_GFORTRAN_RULES = Path(__file__).with_name("gfortran_rules.cmake")


class Clang(CompilerFamily):
    """The compiler family of LLVM's clang, with gcc-style flags."""

    name = "clang"
    drivers = (("clang++", "clang"),)
    stdlibs: Mapping[str, str] = {"Darwin": "libc++", "Windows": "Microsoft's STL"}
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
        clang = (f"clangxx={version}", f"compiler-rt={version}")
        if system != "Linux":
            return clang
        rows = TABLES["libstdcxx_for_clang"].items()
        gcc = next(headers for clangs, headers in rows if satisfies(version, clangs))
        libraries = (f"{name}-devel_{CONDA_SUBDIR}={gcc}" for name in ("libstdcxx", "libgcc"))
        return (*clang, *libraries, "binutils")

    def libcxx_packages(self, version: str) -> tuple[str, ...]:
        # Not every clang release has a libc++ package, and an older libc++ works.
        return (f"libcxx-devel<{release(version)[0] + 1}",)

    def host_libc_files(self, prefix: Path, libc: HostLibc) -> dict[Path, str]:
        # Without the second flag, clang would take the host's libstdc++ headers too.
        flags = f'--sysroot=/\n"--gcc-toolchain={prefix}"\n'
        general = (prefix / "bin" / f"{triple.name}.cfg" for triple in prefix.glob("*-linux-gnu"))
        return dict.fromkeys([*prefix.glob("bin/*-linux-gnu*.cfg"), *general], flags)

    def quirks(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        assert compiler.cxx
        headers = BuildSettings(flags={"CXX": _misplaced_headers(compiler.cxx)})
        return llvm.module_scanning(compiler.cxx) + headers

    def modules(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        return llvm.module_scanner(compiler, host)

    def sanitizing(self, compiler: Compiler, names: Sequence[str]) -> BuildSettings:
        rules = {"CMAKE_USER_MAKE_RULES_OVERRIDE_Fortran": _GFORTRAN_RULES.as_posix()}
        for_fortran = BuildSettings(defines=rules if compiler.system == "Linux" else {})
        return super().sanitizing(compiler, names) + for_fortran

    def lto(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        if compiler.system == "Darwin":
            return BuildSettings()
        programs, layer = llvm.tools(compiler, host, "ld.lld", "llvm-ar", "llvm-ranlib")
        if not programs:
            return layer
        linker, *archivers = programs
        defines = {
            f"CMAKE_{language}_COMPILER_{job}": path.as_posix()
            for language in ("C", "CXX")
            for job, path in zip(("AR", "RANLIB"), archivers, strict=True)
        }
        link_flags = ("-fuse-ld=lld", f"--ld-path={linker}")
        return layer + BuildSettings(defines=defines, link_flags=link_flags)


def _misplaced_headers(cxx: Path) -> tuple[str, ...]:
    """Return flags for conda-forge's libstdc++ headers, which its clangs before 16 do not find."""
    if not any(cxx.parent.glob("clang-1[0-5]")):
        return ()
    tops = list(cxx.parent.parent.glob("lib/gcc/*-conda-*/*/include/c++"))
    directories = [*tops, *(own for top in tops for own in top.glob("*-conda-*"))]
    return tuple(word for directory in directories for word in ("-isystem", str(directory)))
