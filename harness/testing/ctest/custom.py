"""Finds the CTest settings that CTest's list of tests does not show.

They are the commands that CTestCustom.cmake runs before and after all tests, the variables that a
script sets in CTest's own environment, which every test inherits, and the resource file.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from harness.system.files import contains

BEFORE, AFTER = "CTEST_CUSTOM_PRE_TEST", "CTEST_CUSTOM_POST_TEST"
VARIABLES = "CTEST_CUSTOM_ENVIRONMENT"
RESOURCES = "CTEST_CUSTOM_RESOURCES"
# History knows a failed cell by this text, so its wording must not change.
UNREADABLE = (
    "CTestCustom.cmake cannot be read from another folder. "
    "Begin its relative paths with ${CMAKE_CURRENT_LIST_DIR}/."
)
_FILES = ("CTestCustom.cmake", "CTestCustom.ctest")
_REFERENCE = re.compile(rb'\n[ \t]*(include|subdirs)\("([^"$]*)"')
_MAY_HAVE_COMMANDS = re.compile(rb"_(PRE|POST)_TEST|(?i:include)\s*\(")
_SET = re.compile(rb"ENV\{(?<!\$ENV\{)(\w+)\}")


def probe_script(build: Path, program: Path, *, has_resource_groups: bool) -> str | None:
    """Return a CTestTestfile.cmake that makes CTest list the settings as arguments of tests.

    Return None if the project has no such settings. `program` can be any file that exists, since
    CTest does not list the arguments of a missing one.
    """
    custom = [build / name for name in _FILES if (build / name).is_file()][:1]
    seen: set[Path] = set()
    scripts = (*custom, build / "CTestTestfile.cmake")
    names = {name for script in scripts for name in _variables_set(script, seen)}
    has_commands = any(_MAY_HAVE_COMMANDS.search(file.read_bytes()) for file in custom)
    if not (names or has_commands or has_resource_groups):
        return None
    values = " ".join(f'"{name}=$ENV{{{name}}}"' for name in sorted(names))
    lines = [
        *(f"include({_quoted(file)})" for file in custom),
        *(f"add_test({name} {_quoted(program)} ${{{name}}})" for name in (BEFORE, AFTER)),
        f"subdirs({_quoted(build)})",
        f"add_test({VARIABLES} {_quoted(program)} {values})",
        f'add_test({RESOURCES} {_quoted(program)} "=${{CTEST_RESOURCE_SPEC_FILE}}" '
        '"=${CTEST_RESOURCE_ERROR_ACTION}")',
    ]
    return "\n".join(lines)


def names_resource_file(build: Path) -> bool:
    """Return whether the project sets CTEST_RESOURCE_SPEC_FILE."""
    return contains(build / "CTestTestfile.cmake", [b"CTEST_RESOURCE_SPEC_FILE"])


def _quoted(path: Path) -> str:
    return f"[==[{path.as_posix()}]==]"


def _variables_set(script: Path, seen: set[Path]) -> Iterator[str]:
    if script in seen or not script.is_file():
        return
    seen.add(script)
    text = b"\n" + script.read_bytes()
    yield from (name.decode() for name in _SET.findall(text))
    for command, name in _REFERENCE.findall(text):
        path = script.parent / os.fsdecode(name)
        inner = path / "CTestTestfile.cmake" if command == b"subdirs" else path
        yield from _variables_set(inner, seen)
