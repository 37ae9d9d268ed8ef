"""Pairs the kernels of one name on the old side with those on the new side.

A template may be instantiated in many files, and static kernels of several files may share a name.
"""

from collections.abc import Callable, Iterator, Sequence

from harness.compare.kernels.reading import SideKernel

_Rule = Callable[[SideKernel, SideKernel], bool]
KernelPair = tuple[SideKernel | None, SideKernel | None]


def differing_pairs(
    old: Sequence[SideKernel], new: Sequence[SideKernel], is_same: _Rule
) -> Iterator[KernelPair]:
    """Yield each kernel that changed with its counterpart, and each that has none with None.

    A further copy of the same code, or one copy fewer, is no change.
    """
    ours, theirs = [*old], [*new]
    _take_pairs(ours, theirs, lambda a, b: _is_in_place(a, b) and is_same(a, b))
    _take_pairs(ours, theirs, is_same)
    for rule in (_is_in_place, _is_in_file, _is_named_alike, _any):
        yield from _take_pairs(ours, theirs, rule)
    yield from ((a, None) for a in ours if not any(is_same(a, b) for b in new))
    yield from ((None, b) for b in theirs if not any(is_same(a, b) for a in old))


def _take_pairs(old: list[SideKernel], new: list[SideKernel], rule: _Rule) -> list[KernelPair]:
    """Remove the pairs that meet a rule from both lists, and return them."""
    pairs: list[KernelPair] = []
    for ours in [*old]:
        if theirs := next((each for each in new if rule(ours, each)), None):
            old.remove(ours)
            new.remove(theirs)
            pairs.append((ours, theirs))
    return pairs


def _is_in_place(old: SideKernel, new: SideKernel) -> bool:
    return _is_in_file(old, new) and _is_named_alike(old, new)


def _is_in_file(old: SideKernel, new: SideKernel) -> bool:
    return old.module.file == new.module.file


def _is_named_alike(old: SideKernel, new: SideKernel) -> bool:
    return old.name == new.name


def _any(old: SideKernel, new: SideKernel) -> bool:
    return True
