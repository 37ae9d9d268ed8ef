"""Defines a compiler, and the interface that each compiler family implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.model.matrix import CompilerRequest
from harness.model.versions import satisfies
from harness.toolchains.compilers.flag_syntax import FlagSyntax, GnuFlagSyntax
from harness.toolchains.host import HostLibc, PlanningHost
from harness.toolchains.search_paths import matching
from harness.toolchains.settings import BuildSettings, compiling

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
    """This is the system that it compiles for: Linux, Darwin or Windows."""
    cxx: Path | None = None
    """This is None until the compiler is installed."""
    default_std: int | None = None
    machine: str | None = None
    """This is the processor architecture that it compiles for."""

    def __str__(self) -> str:
        return f"{self.family.name} {self.version}"

    @property
    def stdlib(self) -> str:
        """Return the C++ standard library that the compiler uses by default."""
        return self.family.stdlibs.get(self.system, self.family.stdlib)

    def satisfies(self, request: CompilerRequest) -> bool:
        """Tell whether the compiler has the family and the version that were requested."""
        if request.family and request.family != self.family.name:
            return False
        return not request.specifier or bool(satisfies(self.version, request.specifier))


class CompilerFamily(ABC):
    """A kind of compiler, such as gcc: how to recognise it, install it and pass it options."""

    name: str
    drivers: tuple[tuple[str, str], ...]
    """Each pair names its C++ and C programs. In an install, the first pair that exists is used."""
    homes: tuple[str, ...] = ()
    """These globs match the directories outside PATH where its versions get installed."""
    systems: tuple[str, ...] = ("Linux", "Darwin", "Windows")
    """It runs on these operating systems."""
    target: str | None = None
    """This is the system that it compiles for, if that is not always the host's."""
    remedy = "put it on PATH or give its path"
    """This tells the user how to get such a compiler, and ends a message."""
    syntax: FlagSyntax = GnuFlagSyntax()
    sanitizers: tuple[str, ...] = ("address", "leak", "thread", "undefined")
    stdlib = "libstdc++"
    """This is its default C++ standard library, on any system that `stdlibs` does not list."""
    stdlibs: Mapping[str, str] = {}
    lto_flag = "-flto"
    takes_libomp = False
    """If true, it can use LLVM's OpenMP runtime when it has none of its own."""

    @abstractmethod
    def version(self, macros: Mapping[str, str]) -> str | None:
        """Return the version that these predefined macros show, or None for another family."""

    def directories(self, system: str) -> Iterable[Path]:
        """List the directories to search for this family's compilers, besides PATH."""
        return matching(self.homes)

    def packages(self, version: str, system: str) -> tuple[str, ...]:
        """Return the conda-forge specs of a whole toolchain, the compiler first, if it has one."""
        return ()

    def host_libc_files(self, prefix: Path, libc: HostLibc) -> dict[Path, str]:
        """Return the files, with their text, that point a compiler at the host's libc."""
        return {}

    def libcxx_packages(self, version: str) -> tuple[str, ...]:
        """Return the specs that add libc++, or none if the family cannot switch to it."""
        return ()

    def fortran_packages(self, version: str) -> tuple[str, ...]:
        """Return the specs that add the family's own Fortran compiler, if it should be used."""
        return ()

    def uninstalled(self, version: str, host: PlanningHost) -> Compiler:
        """Describe a version of this compiler that is not installed on the host."""
        return Compiler(family=self, version=version, system=self.target or host.system)

    def quirks(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """Return the settings that every build with this installed compiler needs."""
        return BuildSettings()

    def modules(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """Return what a project with C++ modules needs besides the compiler."""
        return BuildSettings()

    def sanitizing(self, compiler: Compiler, names: Sequence[str]) -> BuildSettings:
        """Return the settings that turn these sanitizers on."""
        return self.syntax.sanitizers(names)

    def lto(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """Return what link-time optimisation needs besides the flags, which CMake adds."""
        return BuildSettings()

    def openmp(self, compiler: Compiler, host: PlanningHost) -> BuildSettings:
        """Return the settings that turn OpenMP on."""
        return self.syntax.openmp

    def fast_math(self, on: bool) -> BuildSettings:
        """Return the settings that turn fast floating-point maths on or off."""
        return compiling(self.syntax.fast_math) if on else BuildSettings()


def version_from(macros: Mapping[str, str], names: Iterable[str], *, mark: str = "") -> str | None:
    """Join the values of the named macros into a version, or return None if one is missing.

    Also return None for a compiler that only imitates gcc or clang, unless `mark` is the macro that
    identifies that imitator.
    """
    imitating = [name for name in _IMITATORS if name in macros]
    if imitating != ([mark] if mark else []) or not all(name in macros for name in names):
        return None
    return ".".join(macros[name] for name in names)
