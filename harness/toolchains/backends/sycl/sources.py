"""Tells a SYCL source from plain C++, which a compiler accepts under -fsycl just the same."""

import os
import re
from functools import lru_cache
from pathlib import Path

_INCLUDE = re.compile(r"""^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)""", re.MULTILINE)
_SYCL_HEADER = re.compile(r"(CL/)?sycl\.hpp|(CL/)?sycl/.*\.hpp")


def includes_sycl(command: str) -> bool:
    """Whether the command's source includes a header of SYCL's, however indirectly.

    Conditions are not evaluated. A source that cannot be read, as one yet to be generated, may.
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
    found = re.findall(rf'\s(?:{option})(?:"([^"]+)"|(\S+))', command)
    return [Path(quoted or bare) for quoted, bare in found]


@lru_cache(maxsize=2**14)
def _read(file: Path, stamp: int, directories: tuple[Path, ...]) -> tuple[bool, frozenset[Path]]:
    """Whether the file itself includes one, and if not, the files that it does include."""
    names = _INCLUDE.findall(file.read_text(encoding="utf-8", errors="replace"))
    if any(map(_SYCL_HEADER.fullmatch, names)):
        return True, frozenset()
    paths = (
        os.path.normpath(place / name) for name in names for place in (file.parent, *directories)
    )
    return False, frozenset(map(Path, filter(os.path.isfile, paths)))
