"""Shares the host's GPUs among the test processes of all runs, through file locks.

A process either says how many may share its GPU, or claims a fraction of it. The first kind holds
one of the GPU's numbered slots, beside processes of any run. The second kind shares only with its
own run, which locks the whole GPU for them: another run's processes could be neither measured nor
repeated in an experiment.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple, Protocol

from harness.cache.layout import gpu_lock
from harness.model.results import GpuDevice
from harness.scheduler.signed_lock import SignedLock
from harness.system.locks import try_lock

# Fractions that add up to a whole may exceed it by a rounding error.
_WHOLE = 1 + 1e-9


class GpuClaim(Protocol):
    """The part of a GPU that a process is expected to take, which may change while it waits."""

    def fraction(self, uuid: str) -> float:
        """Return the fraction of this GPU that the process takes, above 0 and at most 1."""

    def start_up(self) -> float:
        """Return for how many seconds after its start no other process should join it."""


class GpuPlace(NamedTuple):
    """One process's place on one GPU."""

    uuid: str
    begin: Callable[[], None]
    """This tells the GPU's other processes that this one really starts."""
    is_solitary: Callable[[], bool]
    """This tells whether the process has had the GPU to itself so far."""


@dataclass(eq=False)
class _ClaimHolder:
    """A process that has been given a fraction of a GPU."""

    claim: GpuClaim
    granted: float
    started_up: float = -math.inf
    is_solitary: bool = True


@dataclass
class _ClaimedGpu:
    """A GPU that this run has locked, and the processes among which it is divided."""

    uuid: str
    holders: list[_ClaimHolder] = field(default_factory=list)
    lock: ExitStack = field(default_factory=ExitStack)

    def load(self) -> float:
        """Return the fraction that is taken. A claim may shrink once its process is measured."""
        fractions = {claim: claim.fraction(self.uuid) for claim in {h.claim for h in self.holders}}
        return sum(min(each.granted, fractions[each.claim]) for each in self.holders)

    def join(self, claim: GpuClaim, held: ExitStack) -> GpuPlace | None:
        """Return a place for the claim until `held` closes, or None if it has to wait."""
        if any(each.started_up > time.monotonic() for each in self.holders):
            return None
        holder = _ClaimHolder(claim, claim.fraction(self.uuid))
        if self.holders and self.load() + holder.granted > _WHOLE:
            return None
        if not (self.holders or try_lock(gpu_lock(self.uuid), self.lock)):
            return None
        self.holders.append(holder)
        held.callback(self._leave, holder)
        return GpuPlace(self.uuid, lambda: self._begin(holder), lambda: holder.is_solitary)

    def _begin(self, holder: _ClaimHolder) -> None:
        holder.started_up = time.monotonic() + holder.claim.start_up()
        for each in self.holders if self.holders[1:] else ():
            each.is_solitary = False

    def _leave(self, holder: _ClaimHolder) -> None:
        self.holders.remove(holder)
        if not self.holders:
            self.lock.close()


class GpuAllocator:
    """The allocator of places on GPUs to the processes of one run."""

    def __init__(self) -> None:
        self._claimed: dict[str, _ClaimedGpu] = {}

    def take(
        self, devices: Sequence[GpuDevice], count: int, sharing: int | GpuClaim, held: ExitStack
    ) -> list[GpuPlace]:
        """Return places on `count` devices, which last until `held` closes, or none at all.

        `sharing` is the number of processes that may use one device, or this process's claim. The
        emptiest devices are tried first, to spread the load.
        """
        taken: dict[str, GpuPlace] = {}
        with ExitStack() as attempt:
            if isinstance(sharing, int):
                for slot, uuid in product(range(sharing), (device.uuid for device in devices)):
                    is_wanted = len(taken) < count and uuid not in taken
                    if is_wanted and (place := _lock_slot(uuid, slot, sharing, attempt)):
                        taken[uuid] = place
            else:
                gpus = [self._claimed.setdefault(d.uuid, _ClaimedGpu(d.uuid)) for d in devices]
                for gpu in sorted(gpus, key=lambda gpu: len(gpu.holders)):
                    if len(taken) < count and (place := gpu.join(sharing, attempt)):
                        taken[gpu.uuid] = place
            if len(taken) < count:
                return []
            held.push(attempt.pop_all())
        return list(taken.values())


def _lock_slot(uuid: str, slot: int, slots: int, held: ExitStack) -> GpuPlace | None:
    """Lock one of a GPU's slots until `held` closes, or return None if it is not free."""
    with ExitStack() as attempt:
        lock = SignedLock(gpu_lock(uuid), attempt)
        if not (lock.take(exclusive=slots == 1) and try_lock(gpu_lock(uuid, slot), attempt)):
            return None
        held.push(attempt.pop_all())
    return GpuPlace(uuid, lock.begin, lock.is_solitary)


def processes_that_fit(devices: Sequence[GpuDevice], count: int, sharing: int | GpuClaim) -> int:
    """Return how many processes with `count` GPUs each could run, if no others did."""
    places = (
        sharing if isinstance(sharing, int) else int(_WHOLE / sharing.fraction(device.uuid))
        for device in devices
    )
    return max(sum(places) // count, 1)
