"""Keeps builds out of directories whose names CMake, ninja or the linker would misread."""

import os
import re
from pathlib import Path

from harness.cache import layout
from harness.cmake.analysis.scan import scan_cmake_project
from harness.model.errors import UsageError
from harness.model.matrix import ProjectSettings
from harness.system.files import cache_dir, real
from harness.toolchains import BuildSettings, MissingDependencyHint

# CMake reads these as its own syntax, and ninja has no way to write | or a line's end.
_MISREAD = re.compile(r'["\\;|\x00-\x1f]|\$\w*[{<]|\[(?![^[]*\])|^[^[]*\]')
# These split an rpath or a list of directories, or end a name in ninja's list of headers.
_MISBUILT = re.compile(r"[,:*?<>`^]")
_BRACKETED_CACHE = MissingDependencyHint(
    pattern="IMPORTED_LOCATION",
    reason="CMake cannot load a package from a directory with [ in its path, and the cache's path "
    "has one. Set HARNESS_CACHE to a directory with a plainer path.",
    certain=False,
)
SHORT_WORK_BYTES = 12
"""The paths in a work directory that is no longer than this are not padded."""
_LONG_PATH = MissingDependencyHint(
    pattern="format-(truncation|overflow)|stringop-(truncation|overflow)|(name|path) too long",
    reason="the paths of a cell's files are longer than those that messages show. If the project "
    f"has too little room for them, give --work a path of at most {SHORT_WORK_BYTES} bytes.",
    certain=False,
)


def source_copy_name(top: Path) -> str:
    """Return the name for the top directory of a source copy.

    Include paths may rely on the original name, so only characters that tools reject are replaced.
    """
    plain = re.sub(r"[^\w .+@=-]", "_", top.name or "root")
    return plain if _is_utf8(plain) else re.sub(r"[^ -~]", "_", plain)


def work_dir(chosen: Path | None, project: ProjectSettings) -> Path:
    """Return the directory in which the cells build.

    It is in the cache if the user chose none, or chose one whose path the tools would misread.
    """
    _check(cache_dir(), "the cache", "Set HARNESS_CACHE to a directory with a plainer path.")
    if project.in_place:
        _check(project.source, "the source directory", "Rename it, or drop in_place.")
    usual = layout.work(project.source)
    if chosen and not _flaw_for_building(real(chosen), project):
        return real(chosen)
    if flaw := _flaw_for_building(usual, project):
        raise UsageError(
            f"cells cannot build in the cache, {cache_dir()}, because of {flaw}. "
            "Give --work a directory with a plainer path, or set HARNESS_CACHE to one."
        )
    return real(layout.substitute_work(chosen) if chosen else usual)


def location_remarks(home: Path) -> BuildSettings:
    """Return the notes and hints that the location of a cell's directory calls for."""
    moved = f"CMake would misread the path given as --work, so the cell builds in {home}"
    return BuildSettings(
        notes=(moved,) if layout.is_substitute_work(layout.work_of(home)) else (),
        hints=(_LONG_PATH, *[_BRACKETED_CACHE] * ("[" in str(cache_dir()))),
    )


def _check(directory: Path, what: str, remedy: str) -> None:
    """Raise UsageError if CMake would misread the path of the directory."""
    if flaw := _flaw(directory, _MISREAD):
        raise UsageError(f"CMake cannot use {what}, {directory}, because of {flaw}. {remedy}")


def _flaw_for_building(directory: Path, project: ProjectSettings) -> str | None:
    """Say what in the directory's path would break a build, or return None."""
    if flaw := _flaw(directory, _MISREAD) or _flaw(directory, _MISBUILT):
        return flaw
    # CMake would read the brackets as a pattern, and silently find nothing.
    if "[" in str(directory) and "\nfile(GLOB" in f"\n{scan_cmake_project(project.source).text}":
        return "the [ in its path, under which the project's file(GLOB) finds nothing"
    return None


def _flaw(directory: Path, signs: re.Pattern[str]) -> str | None:
    if not _is_utf8(str(directory)):
        return "letters in its path that are not read as UTF-8"
    found = signs.search(directory.as_posix()[len(directory.drive) :])
    return f"the {found[0][-1]!r} in its path" if found else None


def _is_utf8(name: str) -> bool:
    """Say whether the name reads the same in CMake's answers, which are UTF-8, as in Python."""
    return os.fsencode(name).decode("utf-8", "replace") == name
