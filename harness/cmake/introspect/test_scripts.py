"""Reads the scripts that a test's command names."""

import re
from contextlib import suppress
from pathlib import Path

_SUFFIXES = (".cmake", ".sh", ".bash", ".py", ".pl", ".bat", ".cmd", ".ps1")
_LARGEST_SCRIPT = 256 * 1024


def script_named_by(word: str, cwd: Path, home: Path) -> str:
    """Return a script's text without comments, if the word names one in the cell's directory."""
    with suppress(OSError, ValueError):
        if (file := cwd / word.rpartition("=")[2]).is_file() and home in file.parents:
            with file.open("rb") as opened:
                start = opened.read(2)
                if start == b"#!" or file.name.endswith(_SUFFIXES):
                    text = (start + opened.read(_LARGEST_SCRIPT)).decode(errors="replace")
                    return re.sub(r"(?m)^\s*#.*", "", text)
    return ""
