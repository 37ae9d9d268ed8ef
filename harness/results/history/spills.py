"""Keeps a cell's kernels in a few bytes each, and finds those that began to spill."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, product
from typing import NamedTuple

from msgspec import Struct

from harness.model.changes import NewSpill
from harness.model.kernels import KernelResources, function_name, has_ordinal, kernel_identity
from harness.model.results import CellResult, SourceRevision, counted, truncate_text

_MAKES_DEVICE_CODE = ("CUDA", "SDK", "compiler")
_MAX_NAME = 250
# A small edit or another toolkit changes a kernel's registers by less than this factor.
_DRIFT = 1.3


class StoredKernel(NamedTuple):
    """A kernel's resources, under a checksum of its name and architecture."""

    key: int
    registers: int | None
    spill_bytes: int | None
    function: int = 0
    """This is a checksum of its architecture and its function or template."""


class KernelSnapshot(Struct, frozen=True, kw_only=True):
    """A cell's kernels in one run, and what they were built from.

    The baseline's own commit and toolchain may be those of a later run, whose build failed.
    """

    kernels: tuple[StoredKernel, ...]
    commit: str | None
    dirty: bool
    toolchain: dict[str, str]


def kernel_snapshot(
    cell: CellResult, source: SourceRevision, toolchain: Mapping[str, str]
) -> KernelSnapshot | None:
    """Return what the history keeps of a cell's kernels, or None if the run recorded none."""
    if not cell.kernels:
        return None
    return KernelSnapshot(
        kernels=tuple(map(_stored, cell.kernels)),
        commit=source.commit,
        dirty=bool(source.dirty),
        toolchain={name: toolchain[name] for name in _MAKES_DEVICE_CODE if name in toolchain},
    )


def new_spills(before: KernelSnapshot, now: KernelSnapshot, cell: CellResult) -> Iterator[NewSpill]:
    """Yield the kernels of a cell that spill, and did not before. `now` is the cell's snapshot."""
    if not any(kernel.spill_bytes for kernel in cell.kernels):
        return
    lasting = {each.key for each in before.kernels} & {each.key for each in now.kernels}

    def group(kernel: StoredKernel) -> tuple[bool, int]:
        """Group by name. The names that only one run has are grouped by their function."""
        return (True, kernel.key) if kernel.key in lasting else (False, kernel.function)

    earlier: defaultdict[tuple[bool, int], list[StoredKernel]] = defaultdict(list)
    for stored in before.kernels:
        earlier[group(stored)].append(stored._replace(key=0))
    current: defaultdict[tuple[bool, int], list[KernelResources]] = defaultdict(list)
    for stored, kernel in zip(now.kernels, cell.kernels, strict=True):
        current[group(stored)].append(kernel)
    for key, kernels in current.items():
        may_be_copies = key[0] and not has_ordinal(kernels[0].name)
        for old, kernel in _began_to_spill(earlier[key], kernels, may_be_copies=may_be_copies):
            yield _change(cell, kernel, old, before, now)


def _began_to_spill(
    earlier: Sequence[StoredKernel], kernels: Sequence[KernelResources], *, may_be_copies: bool
) -> Iterator[tuple[StoredKernel, KernelResources]]:
    """Pair each kernel of a group that began to spill with its earlier record.

    Only their numbers tell the kernels apart. Each earlier record stands for one kernel, unless it
    `may_be_copies` from several files, which a run lists once.
    """
    spilling = [each for each in kernels if each.spill_bytes]
    clean = [each for each in earlier if each.spill_bytes == 0]
    if not (spilling and clean):
        return
    _take_nearest([each for each in earlier if each.spill_bytes != 0], spilling)
    gone, rivals = [*clean], [*spilling, *(each for each in kernels if each.spill_bytes == 0)]
    yield from ((old, new) for old, new in _take_nearest(gone, rivals) if new.spill_bytes)
    if may_be_copies:
        yield from ((clean[0], each) for each in rivals if each.spill_bytes)


def _take_nearest(
    earlier: list[StoredKernel], kernels: list[KernelResources]
) -> list[tuple[StoredKernel, KernelResources]]:
    """Remove as many pairs as there are from both lists, those with the nearest numbers first."""
    # Hundreds of instances of a template have only a few different numbers between them.
    alike: defaultdict[tuple[int | None, int | None], list[KernelResources]] = defaultdict(list)
    left, pairs = Counter(earlier), []
    for kernel in kernels:
        alike[kernel.registers, kernel.spill_bytes].append(kernel)
    for old, first in sorted(product(left, [same[0] for same in alike.values()]), key=_distance):
        same = alike[first.registers, first.spill_bytes]
        while left[old] and same:
            left[old] -= 1
            pairs.append((old, same.pop(0)))
    earlier[:], kernels[:] = left.elements(), chain(*alike.values())
    return pairs


def _distance(pair: tuple[StoredKernel, KernelResources]) -> tuple[float, ...]:
    """Rank how unlikely it is that an earlier record is that of a kernel."""
    old, new = pair
    growth = (new.registers or 1) / (old.registers or 1)
    factor, spills = max(growth, 1 / growth), abs((old.spill_bytes or 0) - (new.spill_bytes or 0))
    if old.spill_bytes != 0:
        return spills, factor
    if new.spill_bytes:
        return 1, factor, spills
    # A kernel that needs far fewer registers is more likely a new one.
    return (0, factor) if factor < _DRIFT else (1 + (growth < 1), factor)


def _stored(kernel: KernelResources) -> StoredKernel:
    key, function = (
        zlib.crc32(f"{kernel.architecture} {name}".encode())
        for name in (kernel_identity(kernel.name), function_name(kernel.name))
    )
    return StoredKernel(key, kernel.registers, kernel.spill_bytes, function)


def _change(
    cell: CellResult,
    kernel: KernelResources,
    old: StoredKernel,
    before: KernelSnapshot,
    now: KernelSnapshot,
) -> NewSpill:
    toolchains = {
        name: (earlier, value)
        for name, value in now.toolchain.items()
        if (earlier := before.toolchain.get(name, value)) != value
    }
    causes = [f"{name} {earlier} -> {value}" for name, (earlier, value) in toolchains.items()]
    if before.commit and now.commit and before.commit != now.commit:
        causes.append(f"commit {before.commit[:10]} -> {now.commit[:10]}")
    if before.dirty or now.dirty:
        causes.append("uncommitted changes")
    same = "the same toolchain and commit" if before.commit and now.commit else "the same toolchain"
    subject = f"{truncate_text(kernel.name, _MAX_NAME)} on {kernel.architecture}"
    return NewSpill(
        cell=cell.id,
        before=_describe(old.registers, 0),
        after=_describe(kernel.registers, kernel.spill_bytes or 0),
        message=f"{subject}, with {' and '.join(causes) or same}",
        kernel=kernel.name,
        architecture=kernel.architecture,
        registers=(old.registers, kernel.registers),
        spill_bytes=(0, kernel.spill_bytes or 0),
        commits=(before.commit, now.commit),
        toolchains=toolchains,
    )


def _describe(registers: int | None, spill_bytes: int) -> str:
    spills = f"{spill_bytes} bytes spilled" if spill_bytes else "no spill"
    return f"{spills} ({counted(registers, 'register')})" if registers else spills
