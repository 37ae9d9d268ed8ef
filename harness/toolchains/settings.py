"""What a compiler, a backend or a library adds to a cell, or why it cannot."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Any

from harness.model.results import CellStatus
from harness.toolchains.install.conda import CondaEnv
from harness.toolchains.install.downloads import CachedDownload

Install = CondaEnv | CachedDownload


class CellRejected(Exception):
    """The cell cannot be built. The message is its reason."""

    status: CellStatus


class CellExcluded(CellRejected):
    status = CellStatus.EXCLUDED


class CellUnavailable(CellRejected):
    status = CellStatus.UNAVAILABLE


@dataclass(frozen=True, kw_only=True)
class MissingDependencyHint:
    """Something absent that the project may not need. A failure that names it shows the need."""

    pattern: str
    reason: str
    certain: bool = True
    """If not, the project may as well be at fault: the cell stays red, with `reason` as a note."""
    is_failure: bool = False
    """The host tried to get it. So the run fails, and the error stands before `reason`."""

    def quoted_from(self, error: str) -> str:
        """From where the pattern begins."""
        found = re.search(self.pattern, error)
        return error[found.start() if found else 0 :].rstrip(". ")


@dataclass(frozen=True, kw_only=True)
class SourceDependency:
    """A CMake project that is built with the cell's toolchain, and installed in the cache."""

    source: CachedDownload
    name: str
    subdirectory: str = ""
    defines: Mapping[str, str] = field(default_factory=dict)
    variable: str | None = None
    on_default_paths: bool = False


@dataclass(frozen=True, kw_only=True)
class BuildSettings:
    defines: Mapping[str, str] = field(default_factory=dict)
    withdrawn: tuple[str, ...] = ()
    """Defines of other parts that are not to be given after all."""
    scripts: tuple[Path, ...] = ()
    """For CMake to run at the first `project()`."""
    env: Mapping[str, str] = field(default_factory=dict)
    flags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Compile flags by CMake language."""
    link_flags: tuple[str, ...] = ()
    host_code: tuple[str, ...] = ()
    """Those of the C++ flags that the host code in device sources needs as well."""
    search: tuple[tuple[str, Path], ...] = ()
    """Path variables, each with a directory to add to its end."""
    programs: tuple[Path, ...] = ()
    """Directories to put at the front of PATH."""
    prefixes: tuple[Path, ...] = ()
    """Where CMake is to look for packages first."""
    installs: tuple[Install, ...] = ()
    builds: tuple[SourceDependency, ...] = ()
    uses: tuple[Path, ...] = ()
    """Entries of the cache that must stay while the cell runs."""
    services: tuple[Callable[[Event], AbstractContextManager[None]], ...] = ()
    """What has to be running while the cell does. Each is given the run's stop."""
    lacks: tuple[MissingDependencyHint, ...] = ()
    notes: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    """Flags that the audit looks for in every C++ command, beginning a word."""
    cannot_run: str = ""
    """Why this host cannot run the cell's programs, as in "needs Wine"."""
    ccache: Path | None = None
    of_backend: bool = False

    def __add__(self, other: "BuildSettings") -> "BuildSettings":
        """Lists and flags add up. Of anything else, the other's wins."""
        merged: dict[str, Any] = {}
        for name, ours in vars(self).items():
            theirs = getattr(other, name)
            if isinstance(ours, tuple):
                merged[name] = ours + theirs
            else:
                merged[name] = {**ours, **theirs} if isinstance(ours, Mapping) else theirs or ours
        both = self.flags.keys() & other.flags.keys()
        merged["flags"] |= {name: self.flags[name] + other.flags[name] for name in both}
        return BuildSettings(**merged)

    def on_default_paths(self, prefix: Path) -> "BuildSettings":
        """With a prefix's headers and libraries to be found as those under /usr are."""
        libraries = prefix / "lib"
        return replace(
            self,
            flags={"CXX": ("-isystem", str(prefix / "include"))},
            link_flags=(f"-L{libraries}", f"-Wl,-rpath,{libraries}"),
        )


def compiling(*flags: str, link: bool = False) -> BuildSettings:
    """Flags for all host code, and perhaps for the linker too."""
    return BuildSettings(
        flags={"C": flags, "CXX": flags}, host_code=flags, link_flags=flags if link else ()
    )


def unrunnable(why: str) -> BuildSettings:
    """For a cell that can only be built. `why` is said of each case, as in "needs Wine"."""
    # Else the build itself would run each binary, to list its cases.
    modes = (f"CMAKE_{name}_DISCOVER_TESTS_DISCOVERY_MODE" for name in ("GTEST", "CATCH"))
    note = f"it can be built here, but its code {why}"
    return BuildSettings(cannot_run=why, defines=dict.fromkeys(modes, "PRE_TEST"), notes=(note,))
