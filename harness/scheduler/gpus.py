"""Shares the host's GPUs among the test processes of all runs, through file locks."""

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

    Up to `sharing` processes may use one device, each holding one of its numbered slots. The first
    slot of every device is tried before any second slot, to spread the load. The locks are held
    until `held` closes.
    """
    taken: list[str] = []
    for slot, device in product(range(sharing), devices):
        if len(taken) < count and device.uuid not in taken:
            with ExitStack() as attempt:
                on_device = try_lock(gpu_lock(device.uuid), attempt, shared=sharing > 1)
                if on_device and try_lock(gpu_lock(device.uuid, slot), attempt):
                    held.push(attempt.pop_all())
                    taken.append(device.uuid)
    return ",".join(taken) if len(taken) == count else None
