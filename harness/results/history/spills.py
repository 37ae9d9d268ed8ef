"""Keeps a cell's kernels in a few bytes each, and finds those that began to spill."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from harness.model.changes import NewSpill
from harness.model.kernels import KernelResources, kernel_identity
from harness.model.results import CellResult, SourceRevision, counted, truncate_text

_MAKES_DEVICE_CODE = ("CUDA", "SDK", "compiler")
_MAX_NAME = 250


class StoredKernel(NamedTuple):
    """A kernel's resources, under a checksum of its name and architecture."""

    key: int
    registers: int | None
    spill_bytes: int | None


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
        kernels=tuple(StoredKernel(_key(k), k.registers, k.spill_bytes) for k in cell.kernels),
        commit=source.commit,
        dirty=bool(source.dirty),
        toolchain={name: toolchain[name] for name in _MAKES_DEVICE_CODE if name in toolchain},
    )


def new_spills(before: KernelSnapshot, now: KernelSnapshot, cell: CellResult) -> Iterator[NewSpill]:
    """Yield the kernels of a cell that spill, and did not before. `now` is the cell's snapshot."""
    spilling: defaultdict[int, list[KernelResources]] = defaultdict(list)
    for kernel in (each for each in cell.kernels if each.spill_bytes):
        spilling[_key(kernel)].append(kernel)
    earlier: defaultdict[int, list[StoredKernel]] = defaultdict(list)
    for stored in (each for each in before.kernels if each.key in spilling):
        earlier[stored.key].append(stored)
    for key, kernels in spilling.items():
        if not (clean := [each for each in earlier[key] if each.spill_bytes == 0]):
            continue
        # Kernels of several files may share a name, and some may have spilled already.
        known = [each.spill_bytes for each in earlier[key] if each.spill_bytes != 0]
        kernels.sort(key=lambda each: each.spill_bytes not in known)
        gone = [each for each in clean if each not in now.kernels] or clean
        for kernel in kernels[len(known) :]:
            yield _change(cell, kernel, gone[0], before, now)


def _key(kernel: KernelResources) -> int:
    return zlib.crc32(f"{kernel.architecture} {kernel_identity(kernel.name)}".encode())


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
