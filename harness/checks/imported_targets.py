"""Reads the targets that a package's CMake files define, and finds the library behind each."""

from collections.abc import Sequence
from pathlib import Path

from harness.cmake import ProbedLibrary, parse_cmake_commands
from harness.system.files import text_if_readable


def imported_targets(file: Path) -> list[str]:
    """Return the names of the imported targets that a file defines. A find module exports none."""
    if file.suffix != ".cmake" or file.name.startswith("Find"):
        return []
    calls = parse_cmake_commands(text_if_readable(file))
    defining = (words for name, words in calls if name in ("add_library", "add_executable"))
    return [words[0] for words in defining if "IMPORTED" in words[1:] and "$" not in words[0]]


def library_behind(target: str, libraries: Sequence[ProbedLibrary]) -> ProbedLibrary | None:
    """Return the library that was exported under a name, which may have any namespace in front."""
    candidates = (each for each in libraries if each.name and target.endswith(each.export_name))
    return max(candidates, key=lambda library: len(library.export_name), default=None)
