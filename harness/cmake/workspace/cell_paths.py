"""Names a cell's directory and its source copy, so that their paths are as long in every cell.

An object holds these paths wherever the code says `__FILE__`. The launcher can put another cell's
paths in their place only if they have the same length. Links give the directories readable names.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from harness.cmake.workspace.safe_paths import source_copy_name
from harness.system.files import digest

SOURCE_COPY_DIR = "source"
# Unlike digits and vowels, these letters spell nothing that a project may look for in a path.
_LETTERS = str.maketrans("0123456789abcdef", "bdfghjkmnpqrvwxz")
_LETTER_COUNT = 10
PADDING = "-[b-z]*"
PADDED_NAME = rf"\.[b-z]{{{_LETTER_COUNT}}}(?:{PADDING})?"
"""This pattern matches the real name of a cell's directory."""
# A socket's path may have 107 bytes, which leaves some room in a build tree of this length.
_HOME_BYTES, _SOURCE_BYTES, _FURTHER_BYTES = 80, 32, 64
_SHORT_WORK_BYTES = 8


def cell_home(work: Path, cell: str) -> Path:
    """Return the real path of a cell's directory, which may not exist yet."""
    named, name = work / cell, "." + digest(cell)[:_LETTER_COUNT].translate(_LETTERS)
    is_taken = os.path.lexists(named) and not _link_text(named).startswith(name)
    if is_taken or sys.platform == "win32":
        return named
    if len(os.fsencode(work)) <= _SHORT_WORK_BYTES:
        return work / name
    return work / (name + _padding(work / name, _HOME_BYTES))


def source_copy_in(home: Path, top: Path) -> Path:
    """Return the top directory of the source copy in a cell's directory."""
    name, is_padded = source_copy_name(top), re.fullmatch(PADDED_NAME, home.name)
    padding = _padding(f"/{SOURCE_COPY_DIR}/{name}", _SOURCE_BYTES) if is_padded else ""
    return home / (SOURCE_COPY_DIR + padding) / name


def link_readable_name(directory: Path, name: str) -> None:
    """Give a padded directory its readable name too, if the file system has symbolic links."""
    link = directory.with_name(name)
    if link != directory and _link_text(link) != directory.name:
        with suppress(OSError):
            link.unlink(missing_ok=True)
            link.symlink_to(directory.name)


def readable_names(work: Path) -> dict[str, str]:
    """Return the cell that each padded directory of the work directory belongs to."""
    return {_link_text(link): link.name for link in work.glob("*") if link.is_symlink()}


def _padding(path: Path | str, least: int) -> str:
    """Return the filler that brings a path to the least length, or to the next one above."""
    missing = least - len(os.fsencode(path))
    length = missing if missing >= 0 else missing % _FURTHER_BYTES
    # No part of it repeats, so each piece of a path in an object shows where it belongs. Its end
    # is always the same, since the last bytes of a string cannot be replaced.
    letters = "".join(digest([least, n]).translate(_LETTERS) for n in range(6))
    return f"-{letters[: length - 1][::-1]}" if length else ""


def _link_text(path: Path) -> str:
    return str(path.readlink()) if path.is_symlink() else ""
