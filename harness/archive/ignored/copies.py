"""Finds the copies that a build has made of the ignored files which stay on this machine."""

import filecmp
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from harness.archive.ignored.withholding import IgnoredFileSelection
from harness.cmake import FileStatus


def copies_of_withheld(
    choice: IgnoredFileSelection,
    top: Path,
    entries: Mapping[str, FileStatus],
    made: Mapping[Path, FileStatus],
) -> Iterator[tuple[Path, str]]:
    """Yield each of the files that were made which is such a copy, and the name of its original.

    A file that the project does not name can only have been copied with a directory above it. So
    the copy has its name, and that of any directory around it that stays too.
    """
    alike: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for name, entry in entries.items():
        if entry.size and (name in choice.withheld or top / name not in made):
            alike[name.rpartition("/")[2], entry.size].append(name)
    for file, entry in made.items():
        names = [name for name in alike.get((file.name, entry.size), ()) if top / name != file]
        staying = [n for n in names if n in choice.withheld and _is_placed_like(file, n, choice)]
        original = next((name for name in staying if _is_same(file, top / name)), None)
        going = (name for name in names if name not in choice.withheld)
        # If the same bytes go along as a source, the copy tells nothing more.
        if original and not any(_is_same(file, top / name) for name in going):
            yield file, original


def _is_placed_like(file: Path, name: str, choice: IgnoredFileSelection) -> bool:
    path = PurePosixPath(name)
    length = 1 + sum(directory.as_posix() in choice.withheld for directory in path.parents)
    return file.parts[-length:] == path.parts[-length:]


def _is_same(one: Path, other: Path) -> bool:
    return filecmp.cmp(one, other, shallow=False)
