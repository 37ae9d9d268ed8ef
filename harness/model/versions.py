"""Compares versions, to as many digits as the requirement gives."""

from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version


def release(version: str) -> tuple[int, ...]:
    """Return the numbers of a version, such as (13, 2) for "13.2"."""
    return Version(version).release


def standard_rank(std: int) -> int:
    """Return a number by which C++ standards sort by age. C++98 counts as its revision, C++03."""
    return 3 if std == 98 else std


@cache
def satisfies(version: str, specifier: str) -> bool | None:
    """Return whether a version meets a specifier, in such a way that 13.2 meets `<=13`.

    Return None if the version has too few digits to decide, as 11 has for `>=11.4`.
    """
    have = release(version)
    answer: bool | None = True
    for clause in SpecifierSet(specifier):
        wanted = release(clause.version.removesuffix(".*"))
        if len(have) < len(wanted) and have == wanted[: len(have)]:
            answer = None
        elif not clause.contains(".".join(map(str, have[: len(wanted)]))):
            return False
    return answer
