"""Has messages name the user's own files, and not a view's copies of them."""

import os
import re
from pathlib import Path

from harness.cmake.snapshot import Snapshot
from harness.cmake.view import FOLDER, folder_in


class Originals:
    """Of every cell's view, since an object from the compiler cache may name another cell's."""

    def __init__(self, work: Path, snapshot: Snapshot) -> None:
        self._top = str(snapshot.top).rstrip("/")
        self._mark = f"/{FOLDER}/{folder_in(work, snapshot).name}/"
        # The compiler cache may have made the path relative to the build tree.
        home = rf"{re.escape(str(work))}/[^/\s]+(?:/build/\.\.)?|(?<![\w./])\.\."
        self._pattern = re.compile(rf"(?:{home}){re.escape(self._mark)}([^\s:;,\"'()<>]*)")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(self._original, text) if self._mark in text else text

    def _original(self, found: re.Match[str]) -> str:
        original = f"{self._top}/{found[1]}"
        is_generated = os.path.lexists(found[0]) and not os.path.lexists(original)
        return found[0] if is_generated else original
