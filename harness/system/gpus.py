"""The host's NVIDIA GPUs, and seats on them."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product

from harness.model.results import Device
from harness.system import process
from harness.system.cache_layout import gpu_lock
from harness.system.locks import try_lock

_QUERY = "--query-gpu=index,uuid,name,compute_cap,driver_version"
_ROW = re.compile(r"^(\d+), *(\S+), *(.+), *(\d+)\.(\d), *(\S+)\s*$", re.MULTILINE)


def visible_devices() -> tuple[Device, ...]:
    """Those that CUDA_VISIBLE_DEVICES allows. A missing or dead driver gives none."""
    answer = process.ask(["nvidia-smi", _QUERY, "--format=csv,noheader"])
    by_index = {
        index: Device(name=name, uuid=uuid, capability=int(major + minor), driver=driver)
        for index, uuid, name, major, minor, driver in _ROW.findall(answer.output)
        if answer.ok
    }
    allowed = os.getenv("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return tuple(by_index.values())
    visible: list[Device] = []
    for entry in map(str.strip, allowed.split(",")):
        named = [d for index, d in by_index.items() if entry == index or d.uuid.startswith(entry)]
        if not entry or len(named) != 1:
            break  # CUDA, too, ignores everything from the first entry that it does not know.
        visible += named
    return tuple(dict.fromkeys(visible))


def try_take(devices: Sequence[Device], count: int, sharing: int, held: ExitStack) -> str | None:
    """Takes `count` devices, if they are free, and gives the CUDA_VISIBLE_DEVICES for them.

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
