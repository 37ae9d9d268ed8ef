"""Where the output of this command goes."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil


def files_being_written() -> list[Path]:
    """By this process, or by another of its pipeline, as in `harness run | tee log`."""
    pipeline = [os.getpid()]
    if sys.platform != "win32":
        for pid in psutil.pids():
            with suppress(OSError):
                pipeline += [pid] if os.getpgid(pid) == os.getpgrp() else []
    files: list[Path] = []
    for pid in pipeline:
        with suppress(psutil.Error, OSError):
            opened = psutil.Process(pid).open_files()
            # Only Linux tells how a file was opened.
            files += [Path(file.path) for file in opened if getattr(file, "mode", "w") != "r"]
    return files
