"""The settings that a compiler, a backend or a library adds to a cell's build."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Any

from harness.toolchains.build_tools import CMakeGenerator, CMakeRelease
from harness.toolchains.install.conda import CondaEnv
from harness.toolchains.install.downloads import CachedDownload

Install = CondaEnv | CachedDownload
LATE_DISCOVERY = {
    f"CMAKE_{name}_DISCOVER_TESTS_DISCOVERY_MODE": "PRE_TEST" for name in ("GTEST", "CATCH")
}
"""Without these defines, the build itself runs each binary, to list its cases."""


@dataclass(frozen=True, kw_only=True)
class MissingDependencyHint:
    """An explanation for a build error, about something absent that the project may not need.

    It applies only if the build fails with an error that matches `pattern`.
    """

    pattern: str
    reason: str
    certain: bool = True
    """If false, the project may be at fault: the cell stays red, and `reason` becomes a note."""
    is_failure: bool = False
    """If true, the host failed to get it. The run fails, and the error is shown before `reason`."""

    def quoted_from(self, error: str) -> str:
        """Return the error text from the point where the pattern matches."""
        found = re.search(self.pattern, error)
        return error[found.start() if found else 0 :].rstrip(". ")


@dataclass(frozen=True)
class SourceDependency:
    """A CMake project that is built with the cell's toolchain, and installed in the cache."""

    source: CachedDownload
    name: str
    subdirectory: str = ""
    defines: Mapping[str, str] = field(default_factory=dict)
    variable: str | None = None
    """This CMake variable is set to the install prefix."""
    on_default_paths: bool = False
    """If true, the project finds the headers and libraries without `find_package`."""


@dataclass(frozen=True, kw_only=True)
class BuildSettings:
    """One layer of a build configuration, such as what the compiler or one dependency adds."""

    defines: Mapping[str, str] = field(default_factory=dict)
    withdrawn: tuple[str, ...] = ()
    """These CMake variables are removed, although other layers set them."""
    scripts: tuple[Path, ...] = ()
    """CMake runs these at the first `project()`."""
    env: Mapping[str, str] = field(default_factory=dict)
    flags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """These are the compile flags, by CMake language."""
    link_flags: tuple[str, ...] = ()
    host_code: tuple[str, ...] = ()
    """These C++ flags also apply to the host code in device sources."""
    search: tuple[tuple[str, Path], ...] = ()
    """Each pair is a search path variable, and a directory to append to it."""
    programs: tuple[Path, ...] = ()
    """These directories go at the front of PATH."""
    prefixes: tuple[Path, ...] = ()
    """CMake looks for packages here first."""
    installs: tuple[Install, ...] = ()
    builds: tuple[SourceDependency, ...] = ()
    uses: tuple[Path, ...] = ()
    """These cache entries must not be evicted while the cell runs."""
    services: tuple[Callable[[Event], AbstractContextManager[None]], ...] = ()
    """These must be running while the cell runs. Each is given the run's stop event."""
    hints: tuple[MissingDependencyHint, ...] = ()
    notes: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    """The audit expects an argument that begins with each of these in every C++ command."""
    cannot_run: str = ""
    """This says why the host cannot run the cell's programs, as in "needs Wine"."""
    ccache: Path | None = None
    gcov: Path | None = None
    """This program reads the counts. The layer that has it is the one that turns coverage on."""
    cmake: CMakeRelease | None = None
    generator: CMakeGenerator | None = None
    of_backend: bool = False
    """If true, the backend added this layer, and a build of host code alone leaves it out."""

    def __add__(self, other: "BuildSettings") -> "BuildSettings":
        """Merge two layers. Tuples and flags accumulate, and otherwise the second layer wins."""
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
        """Return a copy whose flags find the prefix's headers and libraries like those in /usr."""
        libraries = prefix / "lib"
        flags = {"CXX": ("-isystem", str(prefix / "include"))}
        return replace(self, flags=flags, link_flags=(f"-L{libraries}", f"-Wl,-rpath,{libraries}"))


def compiling(*flags: str, link: bool = False) -> BuildSettings:
    """Return settings that pass these flags to all host code, and with `link` to the linker too."""
    link_flags = flags if link else ()
    return BuildSettings(flags={"C": flags, "CXX": flags}, host_code=flags, link_flags=link_flags)


def unrunnable(why: str) -> BuildSettings:
    """Return the settings of a cell that can be built here, but not run.

    `why` is reported for each case, as in "needs Wine".
    """
    note = f"the cell can be built here, but running its code {why}"
    return BuildSettings(cannot_run=why, defines=LATE_DISCOVERY, notes=(note,))
