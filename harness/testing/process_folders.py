"""The private folders of one binary's processes, for their reports and their temporary files."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

TEMPORARY = "tmp"


class ProcessFolders:
    """Hands out empty folders. One is used again, since making it can cost more than a case."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._free: list[Path] = []

    def take(self) -> Path:
        with suppress(IndexError):
            return self._free.pop()
        folder = Path(tempfile.mkdtemp(prefix="", dir=self._parent))
        (folder / TEMPORARY).mkdir()
        return folder

    def give_back(self, folder: Path) -> None:
        """Empty the folder, or remove it if that takes more than removing the reports."""
        with suppress(OSError):
            if not os.listdir(f"{folder}/{TEMPORARY}"):  # noqa: PTH208
                for name in set(os.listdir(folder)) - {TEMPORARY}:  # noqa: PTH208
                    os.unlink(f"{folder}/{name}")  # noqa: PTH108
                self._free.append(folder)
                return
        shutil.rmtree(folder, ignore_errors=True)
