"""Keeps builds out of folders whose names CMake, ninja or the linker would misread."""

import os
import re
from pathlib import Path

from harness.cmake.survey import survey
from harness.model.errors import UsageError
from harness.model.matrix import Project
from harness.system import cache_layout
from harness.system.files import cache_folder, real
from harness.toolchains.parts import Lack, Part

# CMake takes these for its own syntax, and ninja has no way to write | or a line's end.
_MISREAD = re.compile(r'["\\;|\x00-\x1f]|\$\w*[{<]|\[(?![^[]*\])|^[^[]*\]')
# These split an rpath or a list of folders, or end a name in ninja's list of headers.
_MISBUILT = re.compile(r"[,:*?<>`^]")
_BRACKETED_CACHE = Lack(
    pattern="IMPORTED_LOCATION",
    reason=(
        "CMake cannot load a package from a folder with [ in its path, and the cache is one. "
        "Set HARNESS_CACHE to a plainer folder."
    ),
    certain=False,
)


def view_name(top: Path) -> str:
    """Its own, on which a project's include paths may count, as far as any tool can take that."""
    plain = re.sub(r"[^\w .+@=-]", "_", top.name or "root")
    return plain if _is_utf8(plain) else re.sub(r"[^ -~]", "_", plain)


def work_folder(chosen: Path | None, project: Project) -> Path:
    """Where the cells build: in the cache, if none is chosen or the chosen one will not do."""
    _check(cache_folder(), "the cache", "Set HARNESS_CACHE to a plainer folder.")
    if project.in_place:
        _check(project.source, "the source folder", "Rename it, or drop in_place.")
    usual = cache_layout.work(project.source)
    if chosen and not _flaw_for_building(real(chosen), project):
        return real(chosen)
    if flaw := _flaw_for_building(usual, project):
        raise UsageError(
            f"cells cannot build in the cache, {cache_folder()}, because of {flaw}. "
            "Give --work a plainer folder, or set HARNESS_CACHE to one."
        )
    return real(cache_layout.substitute_work(chosen) if chosen else usual)


def remarks(home: Path) -> Part:
    """What a cell in this folder has to tell the user."""
    moved = f"CMake would misread the path given as --work, so the cell builds in {home}"
    return Part(
        notes=(moved,) if cache_layout.is_substitute_work(home.parent) else (),
        lacks=(_BRACKETED_CACHE,) if "[" in str(cache_folder()) else (),
    )


def _check(folder: Path, what: str, remedy: str) -> None:
    if flaw := _flaw(folder, _MISREAD):
        raise UsageError(f"CMake cannot use {what}, {folder}, because of {flaw}. {remedy}")


def _flaw_for_building(folder: Path, project: Project) -> str | None:
    if flaw := _flaw(folder, _MISREAD) or _flaw(folder, _MISBUILT):
        return flaw
    # It would take the brackets for a pattern, and silently find nothing.
    if "[" in str(folder) and re.search(r"^file\(GLOB", survey(project.source).text, re.M):
        return "the [ in its path, under which the project's file(GLOB) finds nothing"
    return None


def _flaw(folder: Path, signs: re.Pattern[str]) -> str | None:
    if not _is_utf8(str(folder)):
        return "letters in its path that are not read as UTF-8"
    found = signs.search(folder.as_posix()[len(folder.drive) :])
    return f"the {found[0][-1]!r} in its path" if found else None


def _is_utf8(name: str) -> bool:
    """Whether the name is the same in CMake's answers, which are UTF-8, as it is to Python."""
    return os.fsencode(name).decode("utf-8", "replace") == name
