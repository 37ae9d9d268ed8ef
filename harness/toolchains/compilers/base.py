"""What a compiler family must say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.toolchains.compilers.flag_syntax import FlagSyntax, GnuFlagSyntax
from harness.toolchains.host import HostLibc, PlanningHost
from harness.toolchains.search_paths import matching
from harness.toolchains.settings import BuildSettings

# These compilers also define gcc's or clang's macros, and must not pass as either.
_IMITATORS = (
    "__INTEL_COMPILER",
    "__INTEL_LLVM_COMPILER",
    "__NVCOMPILER",
    "__NVCC__",
    "__apple_build_version__",
)
GNU_VERSION = ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")
CLANG_VERSION = ("__clang_major__", "__clang_minor__", "__clang_patchlevel__")


@dataclass(frozen=True, kw_only=True)
class Compiler:
    """A C++ compiler, either on this host or yet to be installed."""

    family: "CompilerFamily"
    version: str
    system: str
    """The one that it compiles for: Linux, Darwin or Windows."""
    cxx: Path | None = None
    """None until it is installed."""
    default_std: int | None = None
    machine: str | None = None
    """The processor that it compiles for."""

    def __str__(self) -> str:
        return f"{self.family.name} {self.version}"

    @property
    def stdlib(self) -> str:
        """The C++ library that it uses unless it is told otherwise."""
        return self.family.stdlib(self.system)


class CompilerFamily(ABC):
    name: str
    drivers: tuple[tuple[str, str], ...]
    """The names of its C++ and C programs. An installed one has the first that it can."""
    homes: tuple[str, ...] = ()
    """Globs for the directories off PATH where its versions are put."""
    systems: tuple[str, ...] = ("Linux", "Darwin", "Windows")
    """The hosts that it runs on."""
    target: str | None = None
    """The system that it compiles for, if that is not always the host's."""
    remedy = "put it on PATH or give its path"
    dialect: FlagSyntax = GnuFlagSyntax()
    sanitizers: tuple[str, ...] = ("address", "leak", "thread", "undefined")
    lto_flag = "-flto"
    takes_libomp = False
    """Whether LLVM's OpenMP runtime will do where it has none."""

    @abstractmethod
    def version(self, macros: Mapping[str, str]) -> str | None:
        """The version, if these are the predefined macros of one of this family."""

    def directories(self, system: str) -> Iterable[Path]:
        """Where to look besides PATH."""
        return matching(self.homes)

    def packages(self, version: str, system: str) -> tuple[str, ...]:
        """The conda-forge specs of a complete toolchain, the compiler first, if there is one."""
        return ()

    def hosted(self, prefix: Path, libc: HostLibc) -> dict[Path, str]:
        """The files that make an installed compiler use the host's C library, with their text."""
        return {}

    def libcxx_packages(self, version: str) -> tuple[str, ...]:
        """What adds libc++ to `packages`. Nothing, for a family that cannot be told to use it."""
        return ()

    def stdlib(self, system: str) -> str:
        """The C++ library that it uses unless it is told otherwise."""
        return "libstdc++"

    def quirks(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """What every build with it needs. It is asked only once the compiler is installed."""
        return BuildSettings()

    def lto(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """What link-time optimisation needs besides the flags, which CMake gives."""
        return BuildSettings()

    def openmp(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        return self.dialect.openmp()

    def fast_math(self, on: bool) -> BuildSettings:
        return self.dialect.fast_math(on)


def version_from(
    macros: Mapping[str, str], names: Iterable[str], *, mark: str | None = None
) -> str | None:
    """`mark` is the macro that only this family has, if it is one of those that imitate."""
    imitating = [name for name in _IMITATORS if name in macros]
    if imitating != ([mark] if mark else []) or not all(name in macros for name in names):
        return None
    return ".".join(macros[name] for name in names)
