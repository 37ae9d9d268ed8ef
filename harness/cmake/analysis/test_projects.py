"""Finds tests that are a CMake project of their own, which the top project does not build."""

import re
from contextlib import suppress
from pathlib import Path

from harness.cmake.analysis.parser import parse_cmake_commands
from harness.cmake.analysis.scan import scan_cmake_project

_TEST_DIRECTORY = re.compile(r"(?i)(unit[-_]?)?test(s|ing|suite)?")


def separate_test_projects(source: Path) -> list[Path]:
    """Return the projects in a directory such as `test`, or just below it, that stand alone."""
    found: list[Path] = []
    with suppress(OSError):
        for directory in sorted(p for p in source.iterdir() if _TEST_DIRECTORY.fullmatch(p.name)):
            files = [*directory.glob("CMakeLists.txt")] or directory.glob("*/CMakeLists.txt")
            found += sorted(file.parent for file in files if _declares_project(file))
    added = scan_cmake_project(source).files if found else {}
    # A directory that the top project may add can call project() and still depend on the top.
    return [
        each for each in found if each / "CMakeLists.txt" not in added or _leads_up(each, source)
    ]


def needs_installed_parent(directory: Path, source: Path) -> bool:
    """Return whether a project of tests only looks for an installed copy of the one in `source`."""
    packages = {name.lower() for name in scan_cmake_project(directory).packages}
    return scan_cmake_project(source).name.lower() in packages and not _leads_up(directory, source)


def _declares_project(file: Path) -> bool:
    commands = parse_cmake_commands(file.read_text("utf-8", "replace"))
    return any(name == "project" for name, _ in commands)


def _leads_up(directory: Path, source: Path) -> bool:
    """Return whether a project adds the one in `source` itself."""
    scan = scan_cmake_project(directory)
    fetches = re.search(r"SOURCE_DIR \S*\.\.", scan.text)
    return source / "CMakeLists.txt" in scan.files or bool(fetches)
