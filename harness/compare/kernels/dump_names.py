"""Names the files that cases write, and says which of two sides' files stand for each other."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

_NUMBER = re.compile(r"[0-9]+")


class DumpName(NamedTuple):
    """The path of a dump in the build tree or the sources, and the test that wrote it."""

    path: str
    test: str

    def __str__(self) -> str:
        return f"{self.path} ({self.test})"

    @property
    def unnumbered(self) -> "DumpName":
        """Return the name with its numbers left open, since they may come from a counter."""
        return self._replace(path=_NUMBER.sub("#", self.path))


def dump_titles(names: Iterable[DumpName]) -> dict[DumpName, str]:
    """Return what reports call each dump: its path, and its test if others wrote that path too."""
    by_path: defaultdict[str, set[DumpName]] = defaultdict(set)
    for name in names:
        by_path[name.path].add(name)
    return {n: str(n) if len(same) > 1 else path for path, same in by_path.items() for n in same}


def dump_places(old: Iterable[DumpName], new: Iterable[DumpName]) -> dict[DumpName, DumpName]:
    """Map each dump to its place. Dumps of one place may exchange their contents, and no others.

    A test's files whose names differ only in numbers have one place. But numbers that stay as they
    are and do not count up, as in gemm_f16 and gemm_f32, are a part of the name.
    """
    groups: defaultdict[DumpName, tuple[set[DumpName], set[DumpName]]]
    groups = defaultdict(lambda: (set(), set()))
    for side, names in enumerate((old, new)):
        for name in names:
            groups[name.unnumbered][side].add(name)
    places: dict[DumpName, DumpName] = {}
    for place, (ours, theirs) in groups.items():
        is_counter = ours != theirs or _count_up(ours)
        places |= {name: place if is_counter else name for name in ours | theirs}
    return places


def _count_up(names: Iterable[DumpName]) -> bool:
    """Say whether two of the names have successive numbers at the same position."""
    numbers = {(at, int(n)) for name in names for at, n in enumerate(_NUMBER.findall(name.path))}
    return any((at, n + 1) in numbers for at, n in numbers)
