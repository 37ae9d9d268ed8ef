"""Recognises generated directories among the sources. A name alone is never enough proof."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from harness.cmake.cell_dir import STAMP
from harness.results import JOURNAL

# No build needs the stores of version control, and Python makes its bytecode again.
NEVER_COPIED = {".hg", ".svn", "__pycache__"}
SIGNS = {
    STAMP,
    JOURNAL,
    "CMakeCache.txt",
    "pyvenv.cfg",
    "conda-meta",
    "CACHEDIR.TAG",
    *NEVER_COPIED,
}
"""A directory that holds none of these names is copied whole."""
_HEAD_BYTES = 2**20
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55"


def proof_of_being_generated(directory: Path, names: Collection[str]) -> str | None:
    """Return the file that marks a directory as the harness's, a build tree or an environment."""
    if STAMP in names:
        return STAMP
    if JOURNAL in names and _head(directory / JOURNAL).startswith(b'{"event":"RunStarted"'):
        return JOURNAL
    if is_build_tree(directory, names):
        return "CMakeCache.txt"
    if "pyvenv.cfg" in names and any(directory.glob("[bS]*/python*")):
        return "pyvenv.cfg"
    if "conda-meta" in names and (directory / "conda-meta/history").is_file():
        return "conda-meta"
    # Other directories with this tag may hold what a project has downloaded for its tests.
    is_tool_cache = re.fullmatch(r"\.(nox|tox|\w+_cache)", directory.name)
    is_cargos = ".rustc_info.json" in names
    if (is_tool_cache or is_cargos) and _head(directory / "CACHEDIR.TAG").startswith(_CACHE_TAG):
        return "CACHEDIR.TAG"
    return None


def is_build_tree(directory: Path, names: Collection[str]) -> bool:
    """Say whether CMake has configured in this directory.

    A cache file that is only a sample, such as test data, names some other directory.
    """
    cache = _head(directory / "CMakeCache.txt") if "CMakeCache.txt" in names else b""
    if place := re.search(rb"^CMAKE_CACHEFILE_DIR:INTERNAL=(.*?)\r?$", cache, re.MULTILINE):
        with suppress(OSError):
            return directory.samefile(os.fsdecode(place[1]))
    return False


def _head(file: Path) -> bytes:
    with suppress(OSError):
        if file.is_file():  # Opening a named pipe would wait for a writer.
            with file.open("rb") as opened:
                return opened.read(_HEAD_BYTES)
    return b""
