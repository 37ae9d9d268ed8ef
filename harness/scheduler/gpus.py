"""Locks that share the host's GPUs among test processes, those of other runs too."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product

from harness.cache.layout import gpu_lock
from harness.model.results import GpuDevice
from harness.system.locks import try_lock


def try_lock_gpus(
    devices: Sequence[GpuDevice], count: int, sharing: int, held: ExitStack
) -> str | None:
    """Lock `count` devices and return their ids, joined by commas, or None if too few are free.

    Each has `sharing` seats. Every first seat is tried before any second, to spread the load.
    """
    taken: list[str] = []
    for seat, device in product(range(sharing), devices):
        if len(taken) < count and device.uuid not in taken:
            with ExitStack() as attempt:
                on_device = try_lock(gpu_lock(device.uuid), attempt, shared=sharing > 1)
                if on_device and try_lock(gpu_lock(device.uuid, seat), attempt):
                    held.push(attempt.pop_all())
                    taken.append(device.uuid)
    return ",".join(taken) if len(taken) == count else None
