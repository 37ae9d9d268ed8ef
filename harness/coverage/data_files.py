"""Finds the files that coverage adds to a build tree.

The compiler writes an object's *notes*, in a `.gcno` file. A program that ends adds the object's
*counts* to the `.gcda` file beside it.
"""

import os
import re
from pathlib import Path

# CMake's trial programs are here, and the harness's own files.
_NOT_OF_THE_PROJECT = re.compile(r"CompilerId\w+|CMakeScratch|CMakeTmp|\.git|\.harness-.*")


def notes_files(build: Path) -> list[Path]:
    """List the notes of every object in a build tree."""
    found: list[Path] = []
    for directory, children, names in os.walk(build):
        children[:] = (name for name in children if not _NOT_OF_THE_PROJECT.fullmatch(name))
        found += (Path(directory, name) for name in names if name.endswith(".gcno"))
    return sorted(found)


def counts_or_notes(notes: Path) -> Path:
    """Return the file to give gcov for an object, which has no counts if it never ran."""
    counts = notes.with_suffix(".gcda")
    return counts if counts.exists() else notes
