"""Finds the files to which this command's output is redirected, on Windows."""

import ctypes
import msvcrt
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from harness.system.windows import api

assert sys.platform == "win32"

_LONGEST_PATH = 32_768


def files_being_written() -> list[Path]:
    """List the files that are this process's standard output or error.

    psutil's list of open files is not used, because Ctrl-C can be lost after it.
    """
    files = []
    for stream in (1, 2):
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(stream).st_mode):
                name = ctypes.create_unicode_buffer(_LONGEST_PATH)
                api.GetFinalPathNameByHandle(msvcrt.get_osfhandle(stream), name, len(name), 0)
                path = name.value.replace("\\\\?\\UNC\\", "\\\\").removeprefix("\\\\?\\")
                files.append(Path(path))
    return files
