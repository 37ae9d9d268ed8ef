"""Finds the files that CMake looked for beside the sources, and that a view does not hold.

A project that only asks whether such a file exists would go on without it, and without its tests.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from harness.cmake.snapshot import Snapshot
from harness.cmake.view import View

_LOOKS = re.compile(
    rb'^\{"args":(\[.*\]),"cmd":"(?i:if|elseif|include|file|find_\w+)"', re.MULTILINE
)


def first_missed(trace: Path, view: View, sources: Snapshot) -> Path | None:
    """Return the first such file of the user's that the trace shows, if there is one."""
    above = view.folder.parent.as_posix()
    with suppress(OSError, ValueError):
        for arguments in _LOOKS.findall(trace.read_bytes()):
            for word in (word for word in json.loads(arguments) if word.startswith(above)):
                # Of a pattern for file(GLOB), the part that is a folder.
                sought = os.path.normpath(re.sub(r"[^/]*[*?].*", "", word))
                original = Path(
                    os.path.normpath(sources.top / os.path.relpath(sought, view.folder))
                )
                is_beside = (
                    not original.is_relative_to(sources.source) and ".git" not in original.parts
                )
                if is_beside and not os.path.lexists(sought) and original.exists():
                    return original
    return None
