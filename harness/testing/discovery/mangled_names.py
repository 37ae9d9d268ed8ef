"""Finds the real cases behind the names that a discovery script has mangled.

Those scripts hold the names in a CMake list. A semicolon splits a name, a lone bracket or a final
backslash joins it to the next, and quotes, backslashes and blanks come and go.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from harness.testing.binary import Binary

_UNRELIABLE = re.compile(r'[\\"\s]')


def real_names(
    registered: Sequence[str], listed: Sequence[str], disabled: Sequence[str]
) -> dict[str, list[str]]:
    """Return the listed cases that each mangled name stands for.

    A case counts only if all of its pieces were registered, since the project may have had only
    some of its cases discovered.
    """
    real, known = {*listed, *disabled}, set(registered)
    holders: defaultdict[str, list[str]] = defaultdict(list)
    for name in (name for name in registered if name not in real):
        for piece in _pieces(name):
            holders[piece].append(name)
    if not holders:
        return {}
    every_piece = {piece for name in registered for piece in _pieces(name)}
    found: defaultdict[str, list[str]] = defaultdict(list)
    for case in (case for case in listed if case not in known):
        if every_piece.issuperset(pieces := _pieces(case)):
            for name in dict.fromkeys(name for piece in pieces for name in holders.get(piece, ())):
                found[name].append(case)
    for pair in (pair for pair in pairwise(listed) if pair[0].endswith("\\")):
        for name in holders.get("".join(_pieces("".join(pair))), ()):
            found[name] += (case for case in pair if case not in known)
    return dict(found)


def _pieces(name: str) -> list[str]:
    return list(filter(None, _UNRELIABLE.sub("", name).split(";")))


def renamed(
    binaries: Sequence[Binary], names: Mapping[str, Sequence[str]]
) -> dict[Binary, Binary | None]:
    """Return a replacement for each binary with a mangled name, or None if it has no case left.

    A real case takes the place of the first name that stands for it.
    """
    placed: set[str] = set()
    replacements: dict[Binary, Binary | None] = {}
    for binary in (each for each in binaries if not names.keys().isdisjoint(each.cases)):
        cases = []
        for name in binary.cases:
            new = [case for case in names.get(name, ()) if case not in placed]
            cases += new if name in names else [name]
            placed.update(new)
        replacements[binary] = replace(binary, cases=tuple(cases)) if cases else None
    return replacements
