"""Provides a GoogleTest that the cell can link: the user's, conda-forge's or a source build."""

import os
import platform
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

from harness.cache import fetch, integrity
from harness.cache.apt import AptClient
from harness.model.errors import HostError
from harness.model.versions import satisfies
from harness.system import process
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.compilers.detect import host_machine
from harness.toolchains.host import PlanningHost
from harness.toolchains.install.downloads import CachedDownload
from harness.toolchains.precedence import is_cross_build
from harness.toolchains.settings import BuildSettings, SourceDependency
from harness.toolchains.tables import TABLES

_HINTS = ("GTest_DIR", "GTest_ROOT", "GTEST_ROOT", "CMAKE_PREFIX_PATH")
_LIBRARIES = ("lib", "lib64", f"lib/{platform.machine()}-linux-gnu")
_FILES = ("GTestConfig.cmake", *(f"{f}/libgtest.{end}" for f in _LIBRARIES for end in ("a", "so")))
_SYSTEM_PREFIXES = ("/usr/local", "/usr")
_SYSTEM_SOURCES = Path("/usr/src/googletest")
_VERSION = re.compile(r'set\((?:GOOGLETEST|PACKAGE)_VERSION "?(\d+\.\d+)')
_MISSED = r'NOT find GTest|(by|package) "?GTest\b|gtest\.h\W+(No such|file not)'
# Libraries that were built without these do not link, or do not work, with code that has them.
_OTHER_ABI = re.compile(
    r"-stdlib=libc\+\+|_GLIBCXX_USE_CXX11_ABI=0|-D_GLIBCXX_DEBUG\b|-m32\b|-fsanitize=\S*memory"
    r"|--?target[= ]|(^|\s)-static(\s|$)"
)


class CellAbi(NamedTuple):
    """The properties of a cell that decide which prebuilt libraries it can link."""

    from_source: bool
    """If true, prebuilt libraries do not fit the cell's ABI, and must be built for it."""
    sees_system: bool
    """If true, the compiler can use the libraries under /usr."""
    default_std: int | None
    """The compiler uses this standard if the cell names none."""


def needs_building(compiler: Compiler, defines: Mapping[str, str]) -> bool:
    """Tell whether the compiler or its flags rule out prebuilt C++ libraries."""
    flags = " ".join(value for name, value in defines.items() if name.endswith("_FLAGS"))
    # On Windows, a library must be of the same compiler and runtime as its user.
    usual = {"Linux": "libstdc++", "Darwin": "libc++"}.get(compiler.system)
    is_foreign = compiler.machine not in (None, host_machine()) or compiler.stdlib != usual
    return is_foreign or is_cross_build(defines) or bool(_OTHER_ABI.search(flags))


def is_provided(
    variables: Mapping[str, str], layers: Sequence[BuildSettings], abi: CellAbi, std: int | None
) -> bool:
    """Tell whether CMake will find a GoogleTest through these variables or layers' prefixes."""
    places = [prefix for layer in layers for prefix in layer.prefixes]
    if abi.from_source:
        # A GoogleTest that the environment points to was not built for this cell's ABI.
        places += [Path(variables[name]) for name in _HINTS if name in variables]
    else:
        places += _hinted(variables, std, sees_system=abi.sees_system)
    return any((prefix / file).exists() for prefix in places for file in _FILES)


def _hinted(settings: Mapping[str, str], std: int | None, *, sees_system: bool) -> list[Path]:
    """List the prefixes that CMake searches, from the matrix, the environment and its defaults."""
    hints = [source.get(name, "") for name in _HINTS for source in (settings, os.environ)]
    hinted = [prefix for hint in hints for prefix in re.split(f"[{os.pathsep};]", hint) if prefix]
    ignored = settings.get("CMAKE_IGNORE_PREFIX_PATH", "").split(";")
    system = [prefix for prefix in _SYSTEM_PREFIXES if sees_system and prefix not in ignored]
    suitable = (prefix for prefix in map(Path, system) if not _too_new(prefix, std))
    return [*map(Path, hinted), *suitable]


def _too_new(prefix: Path, std: int | None) -> list[Path]:
    """List the package directories of each GoogleTest in a prefix that needs a later standard."""
    files = (prefix / each / "cmake/GTest/GTestConfigVersion.cmake" for each in _LIBRARIES)
    return [file.parent for file in files if file.is_file() and not _supports(file, std)]


def _supports(file: Path, std: int | None) -> bool:
    """Tell whether the release of GoogleTest that a CMake file declares supports the standard."""
    last = _release_for(std).get("version")
    declared = last and _VERSION.search(file.read_text("utf-8", "replace"))
    return not declared or bool(satisfies(declared[1], f"<={last}"))


def _release_for(std: int | None) -> Mapping[str, str]:
    releases: Mapping[str, Mapping[str, str]] = TABLES["gtest_sources"]
    return releases.get(str(std), releases["default"])


def from_conda(std: int | None, host: PlanningHost, *, by_name: bool) -> BuildSettings:
    """Return the settings for conda-forge's GoogleTest, in a release that supports the standard.

    `by_name` is for a project that links `gtest` without `find_package`.
    """
    specs = TABLES["gtest_for_standard"]
    spec = specs.get(str(std), specs["default"])
    name = f"GoogleTest for C++{std}" if str(std) in specs else "GoogleTest"
    conda_env = host.conda_env(name, spec, "gmock", optional=True)
    if not conda_env.installed:
        return host.install_optional(conda_env, _MISSED, "add its prefix to CMAKE_PREFIX_PATH")
    prefix = conda_env.prefix
    found = BuildSettings(search=(("CMAKE_PREFIX_PATH", prefix),), uses=(prefix,))
    # The oldest release has no package file, so CMake would prefer the system's to it. /lib is
    # often a link to /usr/lib.
    systems = (Path(each) for each in (*_SYSTEM_PREFIXES, "/"))
    if hidden := [str(each) for system in systems for each in _too_new(system, std)]:
        found += BuildSettings(defines={"CMAKE_IGNORE_PATH": ";".join(hidden)})
    return found.on_default_paths(prefix) if by_name else found


def from_source(std: int | None, host: PlanningHost, *, by_name: bool) -> BuildSettings:
    """Return the settings that build GoogleTest from source, as `from_conda` does for a package."""
    is_on_host = _sources_suit(_SYSTEM_SOURCES, std)
    release = _release_for(std).get("version", "")
    name, fill = f"GoogleTest's sources {release}".strip(), partial(_fetch, std)
    source = CachedDownload(name, release, "its distributor", fill, optional=True)
    if not source.installed and not is_on_host:
        return host.install_optional(source, _MISSED, "set GTest_ROOT to a build for this cell")
    build = SourceDependency(source=source, name="GoogleTest", on_default_paths=by_name)
    installs = () if source.installed else (source,)
    return BuildSettings(builds=(build,), installs=installs, uses=(source.prefix,))


def _sources_suit(sources: Path, std: int | None) -> bool:
    return (file := sources / "CMakeLists.txt").is_file() and _supports(file, std)


def _fetch(std: int | None, scratch: Path, stop: Event) -> Path:
    integrity.record_files(sources := _sources(std, scratch, stop))
    return sources


def _sources(std: int | None, scratch: Path, stop: Event) -> Path:
    """Fetch sources of GoogleTest that support the standard.

    Prefer the distribution's, since a build host may reach nothing else.
    """
    if _sources_suit(_SYSTEM_SOURCES, std):
        return Path(shutil.copytree(_SYSTEM_SOURCES, scratch / "copy"))
    if AptClient.is_available() and not _SYSTEM_SOURCES.is_dir():
        with suppress(HostError), AptClient(stop) as apt:
            apt.get("download", "googletest", into=scratch)
        for package in scratch.glob("*.deb"):
            process.run_process(["dpkg-deb", "--extract", package, scratch / "package"], stop=stop)
            if _sources_suit(
                sources := scratch / "package" / _SYSTEM_SOURCES.relative_to("/"), std
            ):
                return sources
    release = _release_for(std)
    return fetch.from_archive(release["url"], release["sha256"], scratch, stop)
