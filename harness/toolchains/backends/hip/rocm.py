"""Finds the host's ROCm: AMD's own layout, or a distribution's under /usr."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.toolchains.host import CellUnavailable

_HOMES = ("ROCM_PATH", "HIP_PATH")
_VERSION = "include/hip/hip_version.h"
_OWN_CLANG = ("llvm/bin/clang++", "lib/llvm/bin/clang++", "lib64/rocm/llvm/bin/clang++")
_BITCODE = ("amdgcn/bitcode", "lib*/amdgcn/bitcode", "lib/*/amdgcn/bitcode")


@dataclass(frozen=True, kw_only=True)
class RocmInstallation:
    """One installation of ROCm on the host."""

    root: Path
    version: str
    """This is the version of its HIP."""

    def __str__(self) -> str:
        return f"HIP {self.version} at {self.root}"

    @property
    def device_libraries(self) -> Path | None:
        """Return the bitcode directory, or None if it is missing or clang finds it by itself."""
        return next((found for each in _BITCODE for found in self.root.glob(each)), None)

    @property
    def packages(self) -> Path:
        """Return the prefix in which CMake finds HIP before it knows the library architecture."""
        return next((found.parent for found in self.root.glob("lib/*/cmake/hip-lang")), self.root)

    def compilers(self) -> list[Path]:
        """List the clangs that may belong to this ROCm, the likeliest first."""
        own = [self.root / name for name in _OWN_CLANG]
        if directory := os.getenv("HIP_CLANG_PATH"):
            own.insert(0, Path(directory, "clang++").absolute())
        # A distribution has several. The oldest that can read the device libraries made them.
        numbered = sorted(self.root.glob("bin/clang++-[1-9][0-9]"))
        shared = [*numbered, self.root / "bin/clang++"]
        return list(filter(Path.exists, own))[:1] or list(filter(Path.exists, shared))


def chosen() -> RocmInstallation:
    """Return the host's default ROCm. Raise CellUnavailable if it has none."""
    if (home := next(filter(os.getenv, _HOMES), None)) and not _at(Path(os.environ[home])):
        raise CellUnavailable(f"{home} is {os.environ[home]}, which has no {_VERSION}. Correct it.")
    if found := next(installed(), None):
        return found
    raise CellUnavailable(
        "ROCm is not on this host, and conda-forge has no HIP headers. Install AMD's hip-dev, or "
        "Debian's hipcc and libamdhip64-dev, or set ROCM_PATH."
    )


def installed() -> Iterator[RocmInstallation]:
    """Yield the host's installations of ROCm, the default first."""
    roots = [Path(os.environ[home]) for home in _HOMES if os.getenv(home)]
    if program := shutil.which("hipconfig"):
        roots += [Path(program).resolve().parents[1]]
    roots += [Path("/opt/rocm"), *sorted(Path("/opt").glob("rocm-*"), reverse=True), Path("/usr")]
    yield from dict.fromkeys(filter(None, map(_at, roots)))


def _at(directory: Path) -> RocmInstallation | None:
    """Return the ROCm that is installed in this directory, if any."""
    # Until ROCm 6, HIP_PATH named a subdirectory of ROCm's root.
    for root in (directory.parent, directory) if directory.name == "hip" else (directory,):
        with suppress(OSError):
            text = (root / _VERSION).read_text(errors="replace")
            if numbers := re.findall(r"#define HIP_VERSION_(?:MAJOR|MINOR|PATCH) +(\d+)", text):
                return RocmInstallation(root=root.resolve(), version=".".join(numbers))
    return None
