"""Distinguishes SYCL sources from plain C++, which also compiles under -fsycl."""

import os
import re
from functools import lru_cache
from pathlib import Path

_INCLUDE = re.compile(r"""^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)""", re.MULTILINE)
_SYCL_HEADER = re.compile(r"(CL/)?sycl\.hpp|(CL/)?sycl/.*\.hpp")


def includes_sycl(command: str) -> bool:
    """Tell whether the command's source includes a SYCL header, directly or not.

    Preprocessor conditions are ignored. A source that does not exist yet, such as a generated one,
    counts as SYCL.
    """
    directories = tuple(_paths(r"[-/]I|-isystem |-iquote ", command))
    sources = _paths(r"[-/]c (?:-- )?", command)[-1:]
    if not sources or not sources[0].is_file():
        return True
    waiting = [*sources, *filter(Path.is_file, _paths("-include ", command))]
    seen = set(waiting)
    while waiting:
        file = waiting.pop()
        try:
            is_sycl, headers = _read(file, file.stat().st_mtime_ns, directories)
        except OSError:
            continue
        if is_sycl:
            return True
        waiting += headers - seen
        seen |= headers
    return False


def _paths(option: str, command: str) -> list[Path]:
    """Return the paths that follow an option in a command. `option` is a regular expression."""
    found = re.findall(rf'\s(?:{option})(?:"([^"]+)"|(\S+))', command)
    return [Path(quoted or bare) for quoted, bare in found]


@lru_cache(maxsize=2**14)
def _read(file: Path, stamp: int, directories: tuple[Path, ...]) -> tuple[bool, frozenset[Path]]:
    """Return whether the file itself includes a SYCL header, and if not, the files it includes."""
    names = _INCLUDE.findall(file.read_text(encoding="utf-8", errors="replace"))
    if any(map(_SYCL_HEADER.fullmatch, names)):
        return True, frozenset()
    places = (file.parent, *directories)
    paths = (os.path.normpath(place / name) for name in names for place in places)
    return False, frozenset(map(Path, filter(os.path.isfile, paths)))
