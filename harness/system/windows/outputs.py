"""Where the output of this command goes."""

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
    """As standard output or error. After psutil's list of open files, Ctrl-C can go unheard."""
    files = []
    for stream in (1, 2):
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(stream).st_mode):
                name = ctypes.create_unicode_buffer(_LONGEST_PATH)
                api.GetFinalPathNameByHandle(msvcrt.get_osfhandle(stream), name, len(name), 0)
                path = name.value.replace("\\\\?\\UNC\\", "\\\\").removeprefix("\\\\?\\")
                files.append(Path(path))
    return files
