"""Finds files that CMake looked for beside the sources, and that a cell's source copy lacks.

A project that only checks whether such a file exists would silently go on without it, and without
its tests.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from harness.cmake.workspace.snapshot import SourceSnapshot
from harness.cmake.workspace.source_copy import SourceCopy

_LOOKUPS = re.compile(
    rb'^\{"args":(\[.*\]),"cmd":"(?i:if|elseif|include|file|find_\w+)"', re.MULTILINE
)


def first_missed_file(trace: Path, source_copy: SourceCopy, sources: SourceSnapshot) -> Path | None:
    """Return the first file in CMake's trace that exists in the checkout but not in the copy."""
    above = source_copy.directory.parent.as_posix()
    with suppress(OSError, ValueError):
        for arguments in _LOOKUPS.findall(trace.read_bytes()):
            for word in (word for word in json.loads(arguments) if word.startswith(above)):
                # In a pattern for file(GLOB), only the directory before any wildcard counts.
                sought = os.path.normpath(re.sub(r"[^/]*[*?].*", "", word))
                original = Path(
                    os.path.normpath(sources.top / os.path.relpath(sought, source_copy.directory))
                )
                is_beside = (
                    not original.is_relative_to(sources.source) and ".git" not in original.parts
                )
                if is_beside and not os.path.lexists(sought) and original.exists():
                    return original
    return None
