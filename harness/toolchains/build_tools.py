"""Describes the CMake and the generator with which a cell is built."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.model.versions import satisfies

NINJA, MAKEFILES, VISUAL_STUDIO = "Ninja", "Makefiles", "Visual Studio"


@dataclass(frozen=True)
class CMakeRelease:
    """One version of CMake, on this host or yet to be installed."""

    version: str
    program: Path | None = None
    """This is None for the harness's own CMake, and for one that is not installed yet."""

    def is_at_least(self, version: str) -> bool:
        """Say whether this CMake has what that version introduced."""
        return satisfies(self.version, f">={version}") is not False


@cache
def own_cmake() -> CMakeRelease:
    """Return the CMake that was installed with the harness."""
    from importlib.metadata import version

    return CMakeRelease(".".join(version("cmake").split(".")[:3]))


@dataclass(frozen=True, kw_only=True)
class CMakeGenerator:
    """A generator of CMake's, with what it needs to use the cell's compiler."""

    kind: str = NINJA
    """This is `NINJA`, `MAKEFILES` or `VISUAL_STUDIO`."""
    name: str = NINJA
    """This is the name that CMake's -G takes."""
    make: Path | None = None
    make_version: str = ""
    platform: str = ""
    toolset: str = ""
    instance: str = ""
    """This is the directory of the Visual Studio that is to build."""
