"""What a compiler, a backend or a library adds to a cell, or why it cannot."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.model.results import Status
from harness.toolchains.conda import Bundle
from harness.toolchains.downloads import Download

Install = Bundle | Download


class Refusal(Exception):
    """The cell cannot be built. The message is its reason."""

    status: Status


class Excluded(Refusal):
    status = Status.EXCLUDED


class Unavailable(Refusal):
    status = Status.UNAVAILABLE


@dataclass(frozen=True, kw_only=True)
class Lack:
    """Something absent that the project may not need. A failure that names it shows the need."""

    pattern: str
    reason: str
    certain: bool = True
    """If not, the project may as well be at fault: the cell stays red, with `reason` as a note."""


@dataclass(frozen=True, kw_only=True)
class SourceBuild:
    """A CMake project that is built with the cell's toolchain, and installed in the cache."""

    source: Download
    name: str
    subdirectory: str = ""
    defines: Mapping[str, str] = field(default_factory=dict)
    variable: str | None = None
    on_default_paths: bool = False


@dataclass(frozen=True, kw_only=True)
class Part:
    defines: Mapping[str, str] = field(default_factory=dict)
    withdrawn: tuple[str, ...] = ()
    """Defines of other parts that are not to be given after all."""
    scripts: tuple[Path, ...] = ()
    """For CMake to run at the first `project()`."""
    env: Mapping[str, str] = field(default_factory=dict)
    flags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Compile flags by CMake language."""
    link_flags: tuple[str, ...] = ()
    search: Mapping[str, Path] = field(default_factory=dict)
    """A folder to add to the end of a path variable."""
    prefixes: tuple[Path, ...] = ()
    """Where CMake is to look for packages first."""
    installs: tuple[Install, ...] = ()
    builds: tuple[SourceBuild, ...] = ()
    uses: tuple[Path, ...] = ()
    """Entries of the cache that must stay while the cell runs."""
    lacks: tuple[Lack, ...] = ()
    notes: tuple[str, ...] = ()
    of_backend: bool = False

    def on_default_paths(self, prefix: Path) -> "Part":
        """With a prefix's headers and libraries to be found as those under /usr are."""
        libraries = prefix / "lib"
        return replace(
            self,
            flags={"CXX": ("-isystem", str(prefix / "include"))},
            link_flags=(f"-L{libraries}", f"-Wl,-rpath,{libraries}"),
        )
