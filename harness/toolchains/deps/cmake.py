"""Chooses the CMake for a value of the cmake axis, and installs other versions than our own."""

import re
from collections.abc import Mapping
from pathlib import Path

from harness.model.versions import release, satisfies
from harness.system.files import remove_tree
from harness.toolchains.build_tools import CMakeRelease, own_cmake
from harness.toolchains.host import CellExcluded, CellUnavailable, PlanningHost
from harness.toolchains.install.conda import CondaEnv
from harness.toolchains.search_paths import program_in
from harness.toolchains.settings import BuildSettings
from harness.toolchains.tables import TABLES

OLDEST = "3.5"
"""The harness can neither configure nor audit a build with an earlier CMake."""
_VERSION = re.compile(r"\d+(\.\d+){0,3}")
_DECLARATION = re.compile(r"^cmake_minimum_required\(.*?VERSION (\S+?)(?:\.\.\.| |\))", re.M)
_OTHER_VALUE = "name another version on the cmake axis"
_PROGRAMS = ("cmake", "ctest", "cpack")


def declared_minimum(cmake_text: str) -> str | None:
    """Return the version that a project's top file requires, given the text of its commands.

    If it has several branches, the lowest counts: a higher one could pass where that one fails.
    """

    def value_of(word: str) -> str:
        named = re.fullmatch(r"\$\{(\w+)\}", word)
        found = named and re.search(rf"^set\({named[1]} ([\d.]+?)(\.\.\.| |\))", cmake_text, re.M)
        return found[1] if found else word

    head = re.split(r"^project\(", cmake_text, maxsplit=1, flags=re.M)[0]
    written = _DECLARATION.findall(head) or _DECLARATION.findall(cmake_text)[:1]
    versions = [*map(value_of, written)]
    return (
        min(versions, key=release) if versions and all(map(_VERSION.fullmatch, versions)) else None
    )


def cmake_settings(value: str, cmake_text: str, host: PlanningHost) -> BuildSettings:
    """Return the settings that give a cell its CMake. Reject the cell if there is no such CMake."""
    if value != "minimum" and not _VERSION.fullmatch(value):
        return BuildSettings(cmake=own_cmake())
    minimum, remark = declared_minimum(cmake_text), ""
    if value != "minimum":
        series, lowest = value, value
    elif minimum:
        series, lowest = ".".join(minimum.split(".")[:2]), ".".join(minimum.split(".")[:3])
        remark = f", since the project declares {minimum} as its minimum"
    else:
        raise CellUnavailable(
            "the project's CMakeLists.txt gives no plain version to cmake_minimum_required. "
            "Add one, or name a version on the cmake axis."
        )
    _check_minimum(series, minimum)
    if satisfies(series, f">={OLDEST}") is False:
        raise CellUnavailable(
            f"the cell needs CMake {series}{remark}, and the harness works with {OLDEST} or "
            f"newer. Raise the minimum, or {_OTHER_VALUE}."
        )
    own = own_cmake()
    if satisfies(own.version, f"=={series}") and own.is_at_least(lowest):
        found = BuildSettings(cmake=own)
    else:
        found = _from_conda(cmake_conda_env(series, host, lowest), host)
    assert found.cmake
    _check_minimum(found.cmake.version, minimum)
    return found + BuildSettings(notes=(f"the cell uses CMake {found.cmake.version}{remark}",))


def _check_minimum(version: str, minimum: str | None) -> None:
    if minimum and satisfies(version, f">={minimum}") is False:
        raise CellExcluded(f"CMake {version} is below the project's minimum, {minimum}")


def cmake_conda_env(series: str, host: PlanningHost, lowest: str = "") -> CondaEnv:
    """Describe the install of the last release in a series such as 3.20, from `lowest` on."""
    has_floor = lowest not in ("", series, f"{series}.0")
    spec = f"cmake {series}.*,>={lowest}" if has_floor else f"cmake={series}"
    return host.conda_env(f"CMake {lowest if has_floor else series}", spec, finish=_keep_only_cmake)


def _from_conda(conda_env: CondaEnv, host: PlanningHost) -> BuildSettings:
    if not conda_env.installed:
        offered = host.offer(conda_env, _OTHER_VALUE)
        return BuildSettings(cmake=CMakeRelease(offered), installs=(conda_env,))
    program = program_in(conda_env.prefix, "cmake") or conda_env.prefix / "bin/cmake"
    answer = host.ask_once([program, "--version"], about=[program])
    if not (found := re.search(r"version (\d+\.\d+\.\d+)", answer.output if answer.ok else "")):
        raise CellUnavailable(
            f"conda-forge's {conda_env.name} does not run on this host "
            f"({answer.last_line or answer.ending}). {_OTHER_VALUE.capitalize()}."
        )
    return BuildSettings(cmake=CMakeRelease(found[1], program), uses=(conda_env.prefix,))


def _keep_only_cmake(prefix: Path) -> None:
    """Remove what a project could find beside CMake, such as zlib's headers or `openssl`.

    CMake searches its own prefix, and its directory goes first on PATH.
    """
    unwanted = ["include", "lib/pkgconfig", "lib/cmake", "lib/*.a", "share/pkgconfig", "sbin"]
    for top in (prefix, prefix / "Library"):
        paths = [path for pattern in unwanted for path in top.glob(pattern)]
        paths += (path for path in top.glob("lib/*.so") if path.is_symlink())
        paths += top.glob("lib/*.lib")
        paths += (p for p in top.glob("bin/*") if p.stem not in _PROGRAMS and p.suffix != ".dll")
        for path in paths:
            remove_tree(path)


def check_cmake_can_build(cmake: CMakeRelease, defines: Mapping[str, str], cmake_text: str) -> None:
    """Raise CellExcluded if this CMake is too old for one of the defines that make up a cell."""
    for language, first_versions in TABLES["cmake"]["standards"].items():
        name = f"CMAKE_{language}_STANDARD"
        since = first_versions.get(defines.get(name))
        # A project that sets the standard of its device code keeps it.
        is_used = language == "CXX" or f"set({name} " not in cmake_text
        if since and is_used and not cmake.is_at_least(since):
            standard = f"{'' if language == 'CXX' else f'{language} '}C++{defines[name]}"
            raise CellExcluded(
                f"CMake {cmake.version} has no {standard}, which needs CMake {since}"
            )
    for name, need in TABLES["cmake"]["variables"].items():
        if name in defines and not cmake.is_at_least(need["since"]):
            raise CellExcluded(
                f"CMake {cmake.version} does not support {need['purpose']}, "
                f"which needs CMake {need['since']}"
            )
