"""Maps paths in a cell's source copy back to the user's own files, for messages."""

import os
import re
from pathlib import Path

from harness.cmake.workspace.source_copy import SOURCE_COPY_DIR, source_copy_in

# On Windows, compilers print either slash, and CMake and ninja mix them.
_SLASH = r"[\\/]" if os.sep == "\\" else "/"


class SourcePathMapper:
    """A function that rewrites paths in source copies to those of the user's own files.

    It handles every cell's copy, since an object from the compiler cache may name another cell's.
    """

    def __init__(self, work: Path, top: Path) -> None:
        self._top = top
        copy_name = source_copy_in(work, top).name
        self._mark = re.compile(_either_way(f"/{SOURCE_COPY_DIR}/{copy_name}/"))
        cell = rf"{_either_way(work.as_posix())}{_SLASH}[^\\/\s]+(?:{_either_way('/build/..')})?"
        # The compiler cache may have made the path relative to the build tree.
        home = rf"{cell}|(?<![\w.])(?<!{_SLASH})\.\."
        self._pattern = re.compile(rf"(?:{home}){self._mark.pattern}([^\s:;,\"'()<>]*)")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(self._original, text) if self._mark.search(text) else text

    def _original(self, found: re.Match[str]) -> str:
        slash = found[0][-len(found[1]) - 1]
        original = f"{str(self._top).rstrip(os.sep).replace(os.sep, slash)}{slash}{found[1]}"
        is_generated = os.path.lexists(found[0]) and not os.path.lexists(original)
        return found[0] if is_generated else original


def _either_way(path: str) -> str:
    """Return a pattern for the path that accepts each kind of slash that this system prints."""
    return _SLASH.join(map(re.escape, path.split("/")))
