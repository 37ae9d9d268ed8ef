"""Compares the device functions and variables that no kernel refers to.

The host can fetch their addresses and pass those to any kernel, so each is compared by itself.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from harness.compare.kernels.matching import KernelPair, differing_pairs
from harness.compare.kernels.modules import DeviceModule
from harness.compare.kernels.reading import SideKernel, SideKernels
from harness.kernels import KernelListing, plain_name, readable_names
from harness.model.kernels import kernel_identity

_Listings = Mapping[DeviceModule, Mapping[str, KernelListing]]


def unequal_modules(old: SideKernels, new: SideKernels) -> dict[DeviceModule, SideKernels]:
    """Return the modules with functions or variables that the other side has no copy of."""
    ours, theirs = (Counter(module.digest for module in side.modules) for side in (old, new))
    return {m: s for s in (old, new) for m in s.modules if ours[m.digest] != theirs[m.digest]}


def differing_unreached(
    old: SideKernels,
    new: SideKernels,
    listings: _Listings,
    is_same: Callable[[SideKernel, SideKernel], bool],
    likeness: Callable[[SideKernel, SideKernel], float],
) -> Iterator[KernelPair]:
    """Yield each that has changed. One more or one fewer is no change, but a replacement is."""
    modules = unequal_modules(old, new)
    ours, theirs = ([*_unreached(side, modules, listings)] for side in (old, new))
    groups: defaultdict[tuple[str, str], tuple[list[SideKernel], list[SideKernel]]]
    groups = defaultdict(lambda: ([], []))
    for index, side in enumerate((ours, theirs)):
        for each in side:
            groups[kernel_identity(each.name), each.module.architecture][index].append(each)
    pairs = [
        pair for key in sorted(groups) for pair in differing_pairs(*groups[key], is_same, likeness)
    ]
    yield from ((a, b) for a, b in pairs if a and b)

    def is_only_here(one: SideKernel, other: SideKernels) -> bool:
        symbol = one.resources.symbol
        is_there = any(plain_name(symbol) in module.symbols for module in other.modules)
        return bool(listings[one.module][symbol].text) and not is_there

    gone = [a for a, b in pairs if a and not b and is_only_here(a, new)]
    come = [b for a, b in pairs if b and not a and is_only_here(b, old)]
    removed = [a for a in gone if not any(is_same(a, b) for b in come)]
    added = [b for b in come if not any(is_same(a, b) for a in gone)]
    if removed and added:
        yield from ((a, None) for a in removed)
        yield from ((None, b) for b in added)


def _unreached(
    side: SideKernels, unequal: Mapping[DeviceModule, SideKernels], listings: _Listings
) -> Iterator[SideKernel]:
    reached: dict[DeviceModule, set[str]] = {
        module: set() for module in side.modules if module in unequal and module in listings
    }
    for kernel in side.kernels:
        if kernel.module in reached:
            reached[kernel.module] |= listings[kernel.module][kernel.resources.symbol].defines
    found = [(m, each) for m in reached for each in m.others if each.symbol not in reached[m]]
    found = [(module, each) for module, each in found if each.symbol in listings[module]]
    names = readable_names((each.symbol for _, each in found), side.env)
    return (SideKernel(names[each.symbol], module, each) for module, each in found)
