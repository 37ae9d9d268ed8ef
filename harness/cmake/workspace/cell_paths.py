"""Names a cell's directory and its source copy, so that their paths are as long in every cell.

An object holds these paths wherever the code says `__FILE__`. The launcher can put another cell's
paths in their place only if they have the same length. Links give the directories readable names.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from harness.cache import layout
from harness.cmake.workspace.safe_paths import SHORT_WORK_BYTES, source_copy_name
from harness.system.files import digest

SOURCE_COPY_DIR = "source"
# Unlike digits and vowels, these letters spell nothing that a project may look for in a path.
_LETTERS = str.maketrans("0123456789abcdef", "bdfghjkmnpqrvwxz")
_LETTER_COUNT = 10
# A socket's path may have 107 bytes, which leaves some room in a build tree of this length.
_HOME_BYTES, _SOURCE_BYTES, _FURTHER_BYTES = 80, 32, 64


def cell_home(work: Path, cell: str) -> Path:
    """Return the real path of a cell's directory, which may not exist yet."""
    letters = digest(cell)[:_LETTER_COUNT].translate(_LETTERS)
    named, home = work / cell, work / layout.PADDED_CELLS / letters
    is_taken = os.path.lexists(named) and letters not in _link_text(named)
    if is_taken or sys.platform == "win32":
        return named
    if len(os.fsencode(work)) <= SHORT_WORK_BYTES:
        return home
    return home.with_name(letters + _padding(home, _HOME_BYTES))


def source_copy_in(home: Path, top: Path) -> Path:
    """Return the top directory of the source copy in a cell's directory."""
    name = source_copy_name(top)
    is_padded = layout.work_of(home) != home.parent and len(os.fsencode(home)) >= _HOME_BYTES
    padding = _padding(f"/{SOURCE_COPY_DIR}/{name}", _SOURCE_BYTES) if is_padded else ""
    return home / (SOURCE_COPY_DIR + padding) / name


def link_readable_name(directory: Path, link: Path) -> None:
    """Give a padded directory its readable name too, if the file system has symbolic links."""
    target = directory.relative_to(link.parent)
    if link != directory and _link_text(link) != str(target):
        with suppress(OSError):
            link.unlink(missing_ok=True)
            link.symlink_to(target)


def readable_names(work: Path) -> dict[str, str]:
    """Return the cell that each padded directory belongs to, by its path in the work directory."""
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
