"""Finds the files to which this command's output is redirected, on Linux and macOS."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

assert sys.platform != "win32"


def files_being_written() -> list[Path]:
    """List the files that this process or its pipeline writes, as in `harness run | tee log`."""
    files: list[Path] = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            opened = psutil.Process(pid).open_files() if os.getpgid(pid) == os.getpgrp() else []
            # Only Linux tells how a file was opened.
            files += [Path(file.path) for file in opened if getattr(file, "mode", "w") != "r"]
    return files
