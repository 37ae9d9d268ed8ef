"""A GoogleTest that links in the cell: the user's, conda-forge's, or one built from source."""

import os
import platform
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Event

from harness.cache import fetch, integrity
from harness.cache.apt import AptClient
from harness.model.errors import HostError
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
_SYSTEM_SOURCES = Path("/usr/src/googletest")
_MISSED = r'NOT find GTest|(by|package) "?GTest\b|gtest\.h\W+(No such|file not)'
_REMEDY = "add its prefix to CMAKE_PREFIX_PATH"
# Libraries that were built without these do not link, or do not work, with code that has them.
_OTHER_ABI = re.compile(
    r"-stdlib=libc\+\+|_GLIBCXX_USE_CXX11_ABI=0|-D_GLIBCXX_DEBUG\b|-m32\b|-fsanitize=\S*memory"
    r"|--?target[= ]|(^|\s)-static(\s|$)"
)


def needs_building(compiler: Compiler, defines: Mapping[str, str]) -> bool:
    flags = " ".join(value for name, value in defines.items() if name.endswith("_FLAGS"))
    # On Windows, a library must be of the same compiler and runtime as its user.
    usual = {"Linux": "libstdc++", "Darwin": "libc++"}.get(compiler.system)
    is_foreign = compiler.machine not in (None, host_machine()) or compiler.stdlib != usual
    return is_foreign or is_cross_build(defines) or bool(_OTHER_ABI.search(flags))


def part(
    std: int | None,
    settings: Mapping[str, str],
    prefixes: Sequence[Path],
    host: PlanningHost,
    *,
    sees_system: bool,
    from_source: bool,
    by_name: bool,
) -> BuildSettings:
    """`by_name` is for a project that links `gtest` with no `find_package`."""
    # What the environment leads to was not built for this one cell.
    places = _named(settings) if from_source else _hinted(settings, sees_system=sees_system)
    if any((prefix / file).exists() for prefix in (*prefixes, *places) for file in _FILES):
        return BuildSettings()
    if from_source:
        return _from_source(host, by_name=by_name)
    return _from_conda(std, host, by_name=by_name)


def _named(settings: Mapping[str, str]) -> list[Path]:
    return [Path(settings[name]) for name in _HINTS if name in settings]


def _hinted(settings: Mapping[str, str], *, sees_system: bool) -> list[Path]:
    """Wherever the matrix, the environment or its own defaults have CMake look."""
    hints = [source.get(name, "") for name in _HINTS for source in (settings, os.environ)]
    hinted = [prefix for hint in hints for prefix in re.split(f"[{os.pathsep};]", hint) if prefix]
    ignored = settings.get("CMAKE_IGNORE_PREFIX_PATH", "").split(";")
    system = [prefix for prefix in ("/usr/local", "/usr") if sees_system and prefix not in ignored]
    return [Path(prefix) for prefix in (*hinted, *system)]


def _from_conda(std: int | None, host: PlanningHost, *, by_name: bool) -> BuildSettings:
    specs = TABLES["gtest_for_standard"]
    spec = specs.get(str(std), specs["default"])
    name = f"GoogleTest for C++{std}" if str(std) in specs else "GoogleTest"
    bundle = host.bundle(name=name, specs=(spec, "gmock"), optional=True)
    if not bundle.installed:
        return host.pending(bundle, pattern=_MISSED, remedy=_REMEDY)
    found = BuildSettings(search=(("CMAKE_PREFIX_PATH", bundle.prefix),), uses=(bundle.prefix,))
    return found.on_default_paths(bundle.prefix) if by_name else found


def _from_source(host: PlanningHost, *, by_name: bool) -> BuildSettings:
    source = CachedDownload(
        name="GoogleTest's sources",
        identity="",
        origin="its distributor",
        filler=_fetch,
        optional=True,
    )
    if not source.installed and not _SYSTEM_SOURCES.is_dir():
        return host.pending(source, pattern=_MISSED, remedy="set GTest_ROOT to one for this cell")
    build = SourceDependency(source=source, name="GoogleTest", on_default_paths=by_name)
    installs = () if source.installed else (source,)
    return BuildSettings(builds=(build,), installs=installs, uses=(source.prefix,))


def _fetch(scratch: Path, stop: Event) -> Path:
    integrity.record_files(sources := _sources(scratch, stop))
    return sources


def _sources(scratch: Path, stop: Event) -> Path:
    """The distribution's copy where there is one, since a build host may reach nothing else."""
    if _SYSTEM_SOURCES.is_dir():
        return Path(shutil.copytree(_SYSTEM_SOURCES, scratch / "copy"))
    if AptClient.is_available():
        try:
            with AptClient(stop) as apt:
                apt.get("download", "googletest", into=scratch)
        except HostError:
            pass
        for package in scratch.glob("*.deb"):
            if process.run_process(["dpkg-deb", "--extract", package, scratch], stop=stop).ok:
                return scratch / _SYSTEM_SOURCES.relative_to("/")
    release = TABLES["gtest_sources"]
    return fetch.from_archive(release["url"], release["sha256"], scratch, stop)
