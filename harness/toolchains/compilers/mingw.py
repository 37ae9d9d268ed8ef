"""Supports MinGW-w64, on Windows and as a cross compiler."""

from collections.abc import Mapping
from pathlib import Path

from harness.toolchains.compilers.base import GNU_VERSION, Compiler, CompilerFamily, version_from
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings

_TRIPLE = "x86_64-w64-mingw32"
_THREADS = "libwinpthread-1.dll"
_RUNTIME = ("libstdc++-6.dll", "libgcc_s_seh-1.dll", _THREADS, "libgomp-1.dll")


class Mingw(CompilerFamily):
    """The compiler family of MinGW-w64, which is gcc for Windows."""

    name = "mingw"
    # Debian's plain names lead to a build that has no std::thread before gcc 13.
    drivers = (
        (f"{_TRIPLE}-g++-posix", f"{_TRIPLE}-gcc-posix"),
        (f"{_TRIPLE}-g++", f"{_TRIPLE}-gcc"),
        ("g++", "gcc"),
    )
    homes = ("msys64/ucrt64/bin", "msys64/mingw64/bin", "mingw64/bin")
    target = "Windows"
    sanitizers = ()

    def version(self, macros: Mapping[str, str]) -> str | None:
        is_ours = "__MINGW32__" in macros and "__clang__" not in macros
        return version_from(macros, GNU_VERSION) if is_ours else None

    def packages(self, version: str, system: str) -> tuple[str, ...]:
        return (f"gxx={version}",) if system == "Windows" else (f"gxx_impl_win-64={version}",)

    def openmp(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """Link statically if a DLL for libgomp is missing, as in conda-forge's cross compiler."""
        directories = _runtime_dirs(compiler.cxx, host) if compiler.cxx else []
        if host.system == "Windows" or any((path / _THREADS).exists() for path in directories):
            return self.syntax.openmp
        return self.syntax.openmp + BuildSettings(link_flags=("-static",))

    def quirks(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """Put the compiler's own DLLs on the search path, since Windows has no rpath."""
        assert compiler.cxx
        if host.system == "Windows":
            return BuildSettings(programs=(compiler.cxx.parent,))
        directories = _runtime_dirs(compiler.cxx, host)
        return BuildSettings(
            env={"WINEPATH": ";".join(f"Z:{directory}" for directory in directories)},
            search=(("CMAKE_PREFIX_PATH", _root(compiler.cxx)),),
        )


def _root(cxx: Path) -> Path:
    return cxx.resolve().parents[1] / _TRIPLE


def _runtime_dirs(cxx: Path, host: PlanningHost) -> list[Path]:
    """List the directories that hold the compiler's runtime DLLs."""
    asked = (host.ask_once([cxx, f"-print-file-name={name}"], about=[cxx]) for name in _RUNTIME)
    found = [path for answer in asked if (path := Path(answer.output.strip())).is_absolute()]
    found += sorted(_root(cxx).glob("**/bin/*.dll"))
    return list({path.resolve().parent: None for path in found})
