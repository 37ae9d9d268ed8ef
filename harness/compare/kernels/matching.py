"""Pairs the kernels of the old side with those of the new side.

A template may be instantiated in many files, static kernels of several files may share a name, and
the lambdas of one function differ only in a number, which changes when another is put before them.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from harness.compare.kernels.dump_names import dump_places
from harness.compare.kernels.pairing import overlap, take_likest, take_pairs
from harness.compare.kernels.reading import SideKernel
from harness.model.kernels import function_name, has_ordinal, kernel_identity

_Rule = Callable[[SideKernel, SideKernel], bool]
_Likeness = Callable[[SideKernel, SideKernel], float]
KernelPair = tuple[SideKernel | None, SideKernel | None]
_OPCODE = re.compile(r"^    (?:@\S+ )?([A-Z]\w*)", re.MULTILINE)
_REGISTER = re.compile(r"\bU?[RP]\d+")
_WORD = re.compile(r"\w+")
# These come with spills, and with the size of any kernel, so they do not tell what it computes.
_INCIDENTAL = ("LDL", "STL", "MOV", "NOP")
# While no lambda has come or gone, the same number outweighs a slightly greater likeness.
_SAME_NUMBER, _TIE = 0.1, 1e-6


def are_identical(old: Sequence[SideKernel], new: Sequence[SideKernel]) -> bool:
    """Say whether the kernels of one name lie in the same bytes, and no two dumps exchanged any."""
    place = _place_among(old, new)
    ours, theirs = (Counter((place(k), k.module.digest) for k in side) for side in (old, new))
    return ours == theirs


def differing_pairs(
    old: Sequence[SideKernel], new: Sequence[SideKernel], is_same: _Rule, likeness: _Likeness
) -> Iterator[KernelPair]:
    """Yield each kernel of one name that changed with its counterpart, or else with None.

    A further copy of the same code, or one copy fewer, is no change.
    """
    ours, theirs, place = [*old], [*new], _place_among(old, new)
    bonus = _SAME_NUMBER if {k.name for k in old} == {k.name for k in new} else _TIE

    def score(a: SideKernel, b: SideKernel) -> float:
        return likeness(a, b) + bonus * (a.name == b.name) + _TIE * (_file(a) == _file(b))

    take_pairs(ours, theirs, lambda k: place(k) and (place(k), _file(k), k.name), is_same)
    take_pairs(ours, theirs, place, is_same)
    yield from take_likest(ours, theirs, place, score)
    take_pairs(ours, theirs, lambda k: (_file(k), k.name), is_same)
    take_pairs(ours, theirs, _anywhere, is_same)
    for key in (_file_and_fixed_name, _file, _anywhere):
        yield from take_likest(ours, theirs, key, score)
    yield from ((a, None) for a in ours if not any(is_same(a, b) for b in new))
    yield from ((None, b) for b in theirs if not any(is_same(a, b) for a in old))


def predecessors(pairs: Sequence[KernelPair], likeness: _Likeness) -> dict[SideKernel, SideKernel]:
    """Map each added kernel to the removed one of its function or template that it succeeds."""
    removed = [old for old, new in pairs if old and not new]
    added = [new for old, new in pairs if new and not old]
    words = cache(lambda name: frozenset(enumerate(_WORD.findall(kernel_identity(name)))))

    def score(a: SideKernel, b: SideKernel) -> float:
        return likeness(a, b) + overlap(words(a.name), words(b.name))

    def function(kernel: SideKernel) -> Hashable:
        return function_name(kernel.name), kernel.module.architecture

    return {new: old for old, new in take_likest(removed, added, function, score)}


def code_likeness(text_of: Callable[[SideKernel], str]) -> _Likeness:
    """Return a measure from 0 to 1 of how alike two kernels are, given a way to their listings.

    Half of it is the mix of operations, which survives a larger tile or more unrolling. The other
    half is the instructions that both have, whatever their registers.
    """
    traits = cache(lambda kernel: _CodeTraits.of(text_of(kernel)))

    def likeness(old: SideKernel, new: SideKernel) -> float:
        ours, theirs = traits(old), traits(new)
        cosine = sum(share * theirs.mix.get(opcode, 0) for opcode, share in ours.mix.items())
        return (cosine + overlap(ours.lines, theirs.lines)) / 2

    return likeness


class _CodeTraits(NamedTuple):
    """What the likeness of two kernels is measured on."""

    mix: dict[str, float]
    """These are the counts of the opcodes, as a vector of length 1."""
    lines: frozenset[str]

    @classmethod
    def of(cls, listing: str) -> "_CodeTraits":
        counts = Counter(each for each in _OPCODE.findall(listing) if each not in _INCIDENTAL)
        length = math.hypot(*counts.values())
        lines = frozenset(_REGISTER.sub("", listing).split("\n"))
        return cls({opcode: count / length for opcode, count in counts.items()}, lines)


def _place_among(
    old: Sequence[SideKernel], new: Sequence[SideKernel]
) -> Callable[[SideKernel], Hashable]:
    """Return a function that gives a dumped kernel's place, or None unless both sides have that."""
    ours, theirs = ([k.dump for k in side if k.dump] for side in (old, new))
    places = dump_places(ours, theirs)
    shared = {places[name] for name in ours} & {places[name] for name in theirs}
    return lambda k: places[k.dump] if k.dump and places[k.dump] in shared else None


def _file(kernel: SideKernel) -> str:
    return kernel.module.file


def _file_and_fixed_name(kernel: SideKernel) -> Hashable:
    return None if has_ordinal(kernel.name) else (kernel.module.file, kernel.name)


def _anywhere(kernel: SideKernel) -> bool:
    return True
