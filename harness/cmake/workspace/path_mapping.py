"""Maps paths in a cell's directory to the user's own files and the cell's name, for messages."""

import os
import re
from pathlib import Path

from harness.cache.layout import PADDED_CELLS, PADDED_NAME, PADDING
from harness.cmake.workspace.cell_paths import SOURCE_COPY_DIR, readable_names
from harness.cmake.workspace.safe_paths import source_copy_name
from harness.model.comparison import BASE_SUFFIX

# On Windows, compilers print either slash, and CMake and ninja mix them.
_SLASH = r"[\\/]" if os.sep == "\\" else "/"


class SourcePathMapper:
    """A function that rewrites paths in the cells' source copies to those of the user's own files.

    Any other path in a cell's directory gets that directory's readable name. So do the sources of
    a comparison's base, which are not the user's files as they are now.
    """

    def __init__(self, work: Path, top: Path) -> None:
        self._work, self._top = work, top
        self._names: dict[str, str] = {}
        in_work = _either_way(f"{work.as_posix()}/")
        copy_name = _either_way(f"/{source_copy_name(top)}/")
        self._mark = re.compile(rf"{_SLASH}{SOURCE_COPY_DIR}(?:{PADDING})?{copy_name}")
        cell = rf"{in_work}(?:{PADDED_CELLS}/)?[^\\/\s]+(?:{_either_way('/build/..')})?"
        # A tool may print the path relative to the build tree.
        home = rf"{cell}|(?<![\w.])(?<!{_SLASH})\.\."
        self._pattern = re.compile(rf"(?:{home}){self._mark.pattern}([^\s:;,\"'()<>]*)")
        self._padded = re.compile(
            rf"{in_work}({PADDED_CELLS}/{PADDED_NAME})(/{SOURCE_COPY_DIR}{PADDING})?"
        )

    def __call__(self, text: str) -> str:
        text = self._pattern.sub(self._original, text) if self._mark.search(text) else text
        return self._padded.sub(self._readable, text)

    def _original(self, found: re.Match[str]) -> str:
        slash = found[0][-len(found[1]) - 1]
        original = f"{str(self._top).rstrip(os.sep).replace(os.sep, slash)}{slash}{found[1]}"
        is_generated = os.path.lexists(found[0]) and not os.path.lexists(original)
        is_of_base = f"{BASE_SUFFIX}{os.sep}" in self._padded.sub(self._readable, found[0])
        return found[0] if is_generated or is_of_base else original

    def _readable(self, found: re.Match[str]) -> str:
        if found[1] not in self._names:
            self._names = {found[1]: "", **self._names, **readable_names(self._work)}
        if not (name := self._names[found[1]]):
            return found[0]
        return str(self._work / name / (SOURCE_COPY_DIR if found[2] else ""))


def _either_way(path: str) -> str:
    """Return a pattern for the path that accepts each kind of slash that this system prints."""
    return _SLASH.join(map(re.escape, path.split("/")))
