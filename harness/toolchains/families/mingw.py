"""MinGW-w64: gcc for Windows, there or from another system."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from harness.toolchains.families.base import GNU_VERSION, Family, version_from
from harness.toolchains.parts import Part

if TYPE_CHECKING:
    from harness.toolchains.compilers import Compiler
    from harness.toolchains.host import Host

_TRIPLE = "x86_64-w64-mingw32"
_RUNTIME = ("libstdc++-6.dll", "libgcc_s_seh-1.dll", "libwinpthread-1.dll", "libgomp-1.dll")


class Mingw(Family):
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

    def quirks(self, compiler: "Compiler", host: "Host") -> Part:
        """Windows has no rpath, so its programs are led to the compiler's own DLLs."""
        assert compiler.cxx
        if host.system == "Windows":
            return Part(programs=(compiler.cxx.parent,))
        about = [compiler.cxx]
        asked = (host.ask_once([*about, f"-print-file-name={n}"], about=about) for n in _RUNTIME)
        found = [Path(answer.output.strip()) for answer in asked]
        folders = {path.resolve().parent: None for path in found if path.is_absolute()}
        root = compiler.cxx.resolve().parents[1] / _TRIPLE
        folders |= {path.parent: None for path in sorted(root.glob("**/bin/*.dll"))}
        return Part(
            env={"WINEPATH": ";".join(f"Z:{folder}" for folder in folders)},
            search={"CMAKE_PREFIX_PATH": root},
        )
