"""Gives each test process a private directory for its reports and temporary files."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

TEMPORARY = "tmp"


class ScratchDirectoryPool:
    """A pool of empty directories for test processes. Making one can cost more than a case does."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._free: list[Path] = []

    def take(self) -> Path:
        """Return a directory that holds only an empty temporary directory."""
        with suppress(IndexError):
            return self._free.pop()
        directory = Path(tempfile.mkdtemp(prefix="", dir=self._parent))
        (directory / TEMPORARY).mkdir()
        return directory

    def give_back(self, directory: Path) -> None:
        """Empty the directory, or remove it if that takes more than removing the reports."""
        with suppress(OSError):
            if not os.listdir(f"{directory}/{TEMPORARY}"):  # noqa: PTH208
                for name in set(os.listdir(directory)) - {TEMPORARY}:  # noqa: PTH208
                    os.unlink(f"{directory}/{name}")  # noqa: PTH108
                self._free.append(directory)
                return
        shutil.rmtree(directory, ignore_errors=True)
