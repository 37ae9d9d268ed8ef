"""Detects code that includes a file above its own directory."""

import os
import re
from contextlib import suppress
from pathlib import Path

_CODE = re.compile(r"(?i)(\.[chit](c|h|u|uh|pp|xx|\+\+|nl|nc|ip|ppm|make)?|Lists\.txt)(\.in)?$")
_INCLUDE_UPWARDS = re.compile(rb'(?:include|embed)\W*["<]([^">\n]*\.\./[^">\n]*)')


def includes_from_above(directory: Path) -> bool:
    """Say whether code in the directory includes a file above it, which a copy would not find."""
    for file in (file for file in directory.rglob("*") if _CODE.search(file.name)):
        with suppress(OSError):
            code = file.read_bytes() if file.is_file() else b""
            for name in map(os.fsdecode, _INCLUDE_UPWARDS.findall(code)):
                if not Path(os.path.normpath(file.parent / name)).is_relative_to(directory):
                    return True
    return False
