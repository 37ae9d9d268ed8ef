"""Detects code that asks for its own path, and so may look for files beside it.

The launcher checks each compile for this. This module finds code that gets the path elsewhere, such
as from a test framework's record of where a case is written.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_CODE = re.compile(r"(?i)(\.[chit](c|h|u|uh|pp|xx|\+\+|nl|nc|ip|ppm|make)?|Lists\.txt)(\.in)?$")
# The test frameworks only print the path.
_FRAMEWORK = re.compile(
    r"(?i)(^|/)(googletest|googlemock|gtest|gmock|catch2?|doctest)[^/_]*(/|\.h)"
)
_MENTION = re.compile(
    rb"__(BASE_)?FILE__|__builtin_FILE|source_location|(->|\.)file\(\)|m_file\b|[lL]ineInfo"
    # These read the paths in debug information.
    rb"|stacktrace|addr2line|symbolizer|backtrace|\b(gdb|lldb|dwarfdump)\b"
)
_INCLUDE_UPWARDS = re.compile(rb'(?:include|embed)\W*["<]([^">\n]*\.\./[^">\n]*)')


def is_project_code(name: str) -> bool:
    """Say whether a name is that of a C, C++ or CMake file that is not a test framework's."""
    return bool(_CODE.search(name)) and not _FRAMEWORK.search(name)


def any_uses_own_path(files: Iterable[Path]) -> bool:
    """Say whether any of the files may use its own path. One that cannot be read may."""
    try:
        return any(_MENTION.search(file.read_bytes()) for file in files)
    except OSError:
        return True


def includes_from_above(directory: Path) -> bool:
    """Say whether code in the directory includes a file above it, which a copy would not find."""
    for file in (file for file in directory.rglob("*") if _CODE.search(file.name)):
        with suppress(OSError):
            code = file.read_bytes() if file.is_file() else b""
            for name in map(os.fsdecode, _INCLUDE_UPWARDS.findall(code)):
                if not Path(os.path.normpath(file.parent / name)).is_relative_to(directory):
                    return True
    return False
