"""What a compiler family must say about itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.toolchains.parts import Part

# These compilers also define gcc's or clang's macros, and must not pass as either.
_IMITATORS = (
    "__INTEL_COMPILER",
    "__INTEL_LLVM_COMPILER",
    "__NVCOMPILER",
    "__NVCC__",
    "__apple_build_version__",
    "__MINGW32__",
    "_MSC_VER",
)


@dataclass(frozen=True, kw_only=True)
class HostLibc:
    libraries: Path
    headers: Path
    """Those for this processor alone, where the distribution keeps them apart."""


class Family(ABC):
    name: str
    cxx: str
    cc: str
    homes: tuple[str, ...]
    """Globs for the folders off PATH where distributions put further versions."""

    @abstractmethod
    def version(self, macros: Mapping[str, str]) -> str | None:
        """The version, if these are the predefined macros of one of this family."""

    @abstractmethod
    def packages(self, version: str) -> tuple[str, ...]:
        """The conda-forge specs of a complete toolchain, the compiler first."""

    @abstractmethod
    def hosted(self, prefix: Path, libc: HostLibc) -> dict[Path, str]:
        """The files that make an installed compiler use the host's C library, with their text."""

    def libcxx_packages(self, version: str) -> tuple[str, ...]:
        """What adds libc++ to `packages`. Nothing, for a family that cannot use it."""
        return ()

    def quirks(self, cxx: Path) -> Part:
        return Part()

    def sanitizer_flags(self, sanitizers: list[str]) -> tuple[str, ...]:
        # Where it may recover, UBSan prints its report and lets the case pass.
        chosen = f"-fsanitize={','.join(sanitizers)}"
        return (chosen, "-fno-sanitize-recover=all", "-fno-omit-frame-pointer")


def version_from(macros: Mapping[str, str], *names: str) -> str | None:
    if any(name in macros for name in _IMITATORS) or not all(name in macros for name in names):
        return None
    return ".".join(macros[name] for name in names)
