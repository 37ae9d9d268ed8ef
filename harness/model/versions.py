"""Version comparison at the precision written."""

from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version


def release(version: str) -> tuple[int, ...]:
    return Version(version).release


@cache
def satisfies(version: str, specifier: str) -> bool | None:
    """Whether `version` meets `specifier`, so that 13.2 meets `<=13`.

    None means that the version is too coarse to tell, as 11 is for `>=11.4`.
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
