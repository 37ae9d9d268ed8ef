"""Finds the headers that a project's code includes from outside, without running a compiler."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.cmake.analysis.scan import CMakeProjectScan, is_vendored_path

_CODE = re.compile(r"\.([chit](c|h|u|uh|pp|xx|\+\+|nl|nc|ppm)?)(\.in)?\Z", re.IGNORECASE)
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"\n\0]{1,200})[>"]', re.MULTILINE)
# These files mark a build tree, a Python environment, a conda environment and a cache.
_NOT_SOURCES = {"CMakeCache.txt", "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
# What follows this many bytes is generated data.
_READ_AT_MOST = 2**18


def outside_headers(scan: CMakeProjectScan, include_dirs: Sequence[Path]) -> set[str]:
    """Return the names that the project includes, and that neither it nor `include_dirs` provide.

    Every branch of a condition counts. A file of a vendored project, or one in `include_dirs`,
    counts only if the project's own code leads to it.
    """
    pending: list[str] = []
    by_name: defaultdict[str, list[str]] = defaultdict(list)
    for top in (scan.source, *scan.outside):
        for file, is_own in _code_files(top, scan):
            by_name[file.rpartition("/")[2]].append(file)
            pending += [file] if is_own else []
    known = {file for files in by_name.values() for file in files}
    read, followed, outside = set[str](), set[str](), set[str]()
    while pending:
        if (file := pending.pop()) in read:
            continue
        read.add(file)
        for name, is_quoted in _includes_of(file):
            if is_quoted and (sibling := f"{file.rpartition('/')[0]}/{name}") in known:
                pending.append(sibling)
            elif name not in followed:
                followed.add(name)
                alike = by_name.get(name.rpartition("/")[2], [])
                files = [each for each in alike if each.endswith(f"/{name}")]
                places = ((directory / name).as_posix() for directory in include_dirs)
                files += filter(os.path.isfile, places)
                pending += files
                # A file of that name in any other directory may be a wrapper around the real one.
                if not any(each.endswith(f"/include/{name}") for each in files):
                    outside.add(name)
    return outside


def _code_files(top: Path, scan: CMakeProjectScan) -> Iterator[tuple[str, bool]]:
    """Yield each C, C++ or CUDA file at or under a path, and whether it is the project's own."""
    if _CODE.search(top.name):
        yield top.as_posix(), True
    for text, directories, files in os.walk(top):
        if (directory := Path(text)) != top and _NOT_SOURCES.intersection(directories + files):
            directories.clear()
            continue
        directories[:] = [name for name in directories if not name.startswith(".")]
        if code := list(filter(_CODE.search, files)):
            is_vendored = is_vendored_path(directory.relative_to(top), scan.name)
            is_own = not is_vendored and scan.vendored.isdisjoint([directory, *directory.parents])
            parent = directory.as_posix()
            yield from ((f"{parent}/{name}", is_own) for name in code)


def _includes_of(file: str) -> list[tuple[str, bool]]:
    """Return each name that a file includes, and whether it stands in quotes."""
    try:
        # Opening a named pipe would wait for ever.
        if not os.path.isfile(file):  # noqa: PTH113
            return []
        with open(file, "rb") as opened:  # noqa: PTH123
            text = opened.read(_READ_AT_MOST)
    except OSError:
        return []
    return [(name.decode(errors="replace"), mark == b'"') for mark, name in _INCLUDE.findall(text)]
