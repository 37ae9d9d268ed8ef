"""Whether code asks for its own path, and so may go looking for files beside it."""

import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

_CODE = re.compile(
    r"(\.(c|h|i|t)(c|h|u|uh|pp|xx|\+\+|nl|nc|ip|ppm|make)?|Lists\.txt)(\.in)?$", re.I
)
# These only print it.
_FRAMEWORK = re.compile(
    r"(^|/)(googletest|googlemock|gtest|gmock|catch2?|doctest)[^/_]*(/|\.h)", re.I
)
_TOOLKIT_HEADERS = ("cuda_runtime.h", "nvrtc.h")
_MENTION = re.compile(
    rb"__(BASE_)?FILE__|__builtin_FILE|source_location|(->|\.)file\(\)|<stacktrace>"
)
_MOST_HEADERS = 1000


def is_code(name: str) -> bool:
    return bool(_CODE.search(name)) and not _FRAMEWORK.search(name)


def in_files(files: Iterable[Path]) -> bool:
    try:
        return any(_MENTION.search(file.read_bytes()) for file in files)
    except OSError:
        return True


def in_headers(folder: Path) -> bool:
    """A folder that is too large to read on every run is taken to."""
    if any((folder / name).exists() for name in _TOOLKIT_HEADERS) or folder.name == "cccl":
        return False
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    code = (file for file in files if is_code(file.relative_to(folder).as_posix()))
    first = list(islice(code, _MOST_HEADERS + 1))
    return len(first) > _MOST_HEADERS or in_files(first)
