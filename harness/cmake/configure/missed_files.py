"""Finds files that CMake looked for beside the sources, and that a cell's source copy omits.

A project that only checks whether such a file exists would silently go on without it, and without
its tests.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from harness.cmake.workspace.source_copy import SourceCopy

_LOOKUPS = re.compile(rb'(?m)^\{"args":(\[.*\]),"cmd":"(?i:if|elseif|include|file|find_\w+)"')


def error_for_missed_file(trace: Path, source_copy: SourceCopy) -> str | None:
    """Return an error if CMake looked for a file that is in the checkout but not in the copy."""
    above, snapshot = source_copy.directory.parent.as_posix(), source_copy.snapshot
    with suppress(OSError, ValueError):
        for arguments in _LOOKUPS.findall(trace.read_bytes()):
            for word in (word for word in json.loads(arguments) if word.startswith(above)):
                # In a pattern for file(GLOB), only the directory before any wildcard counts.
                sought = os.path.normpath(re.sub(r"[^/]*[*?].*", "", word))
                name = os.path.relpath(sought, source_copy.directory)
                path = Path(os.path.normpath(snapshot.top / name))
                is_beside = not path.is_relative_to(snapshot.source) and ".git" not in path.parts
                if is_beside and not os.path.lexists(sought) and path.exists():
                    return (
                        f"the project looks for {path}, which is missing from the cell's copy of "
                        "the sources. Set root under [project] to a directory that holds both it "
                        "and the project."
                    )
    return None
