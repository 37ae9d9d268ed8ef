"""Adapts a cell's defines and traces to a CMake older than our own."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from harness.cmake.cell_dir import CMAKE_SCRIPTS
from harness.toolchains import BuildConfig

FIRST_WITH_JSON_TRACE = "3.17"
_INCLUDES = "CMAKE_PROJECT_TOP_LEVEL_INCLUDES"
_FIRST_WITH_INCLUDES = "3.24"
_POLICIES = re.compile(r"^cmake_policy\(VERSION (\d+\.\d+)", re.MULTILINE)
_TRACE_LINE = re.compile(r".+?\(\d+\):  (\w+)\(")


def defines_for_cmake(build_config: BuildConfig) -> dict[str, str]:
    """Return the cell's defines, in a form that has the same effect in the cell's CMake."""
    defines, cmake = dict(build_config.defines), build_config.cmake
    left_out = {script.as_posix() for script in _too_new(build_config)}
    if left_out:
        kept = [each for each in defines[_INCLUDES].split(";") if each not in left_out]
        defines[_INCLUDES] = ";".join(kept)
    if cmake.is_at_least(_FIRST_WITH_INCLUDES):
        return defines
    # A script that the user gives there is ignored, as it is by plain CMake of that version.
    ours = {script.as_posix() for layer in build_config.layers for script in layer.scripts}
    given = defines.pop(_INCLUDES, "").split(";")
    if theirs := [each for each in given if each and each not in ours]:
        defines[_INCLUDES] = ";".join(theirs)
    scripts = [each for each in given if each in ours]
    if any("CMAKE_COMPILE_WARNING_AS_ERROR" in layer.defines for layer in build_config.layers):
        defines["HARNESS_WARNINGS_FLAG"] = build_config.compiler.family.syntax.warnings_as_errors
        scripts.append((CMAKE_SCRIPTS / "warnings_as_errors.cmake").as_posix())
    if scripts:
        is_early = not cmake.is_at_least("3.15")
        hook = "CMAKE_USER_MAKE_RULES_OVERRIDE" if is_early else "CMAKE_PROJECT_INCLUDE_BEFORE"
        defines |= {"HARNESS_USERS_HOOK": defines[hook]} if hook in defines else {}
        defines[hook] = (CMAKE_SCRIPTS / "run_scripts.cmake").as_posix()
        defines["HARNESS_SCRIPTS"] = ";".join(scripts)
    return defines


def notes_on_left_out_scripts(build_config: BuildConfig) -> Iterator[str]:
    """Yield a note if the cell's CMake is too old for `force_std`, which the matrix asked for."""
    for script in _too_new(build_config):
        if script.stem == "force_std":
            version, needed = build_config.cmake.version, _version_needed_by(script)
            yield f"force_std has no effect with CMake {version}, since it needs {needed}"


def _too_new(build_config: BuildConfig) -> list[Path]:
    """Return those of the harness's scripts that the cell's CMake cannot run."""
    cmake = build_config.cmake
    layers = build_config.layers if cmake.program else ()
    scripts = (script for layer in layers for script in layer.scripts)
    return [script for script in scripts if not cmake.is_at_least(_version_needed_by(script))]


@cache
def _version_needed_by(script: Path) -> str:
    """Return the version that a script needs, which is the lowest whose policies it asks for."""
    found = _POLICIES.search(script.read_text("utf-8"))
    return found[1] if found else "3"


class PlainTraceFilter:
    """A filter that takes an old CMake's trace out of its output, and keeps it in the JSON form.

    That trace does not quote arguments. So they are split at spaces, except within `whole`.
    """

    def __init__(self, whole: str) -> None:
        self.lines: list[str] = []
        self._word = re.compile(rf"(?:{re.escape(whole)}|\S)+")
        self._is_continued = False

    def takes(self, line: str) -> bool:
        """Say whether a line of CMake's output belongs to the trace."""
        start = None if self._is_continued else _TRACE_LINE.match(line)
        if not (start or self._is_continued):
            return False
        self._is_continued = not line.endswith((" )", "()"))
        if start:
            command = {"args": self._word.findall(line, start.end()), "cmd": start[1]}
            self.lines.append(json.dumps(command, separators=(",", ":")))
        return True
