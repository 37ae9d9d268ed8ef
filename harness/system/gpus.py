"""The host's NVIDIA GPUs, and turns on them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Event

from harness.model.results import Device
from harness.system import locks, process
from harness.system.files import cache_folder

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


@contextmanager
def hold(devices: Sequence[Device], count: int, stop: Event) -> Iterator[str]:
    """Waits for `count` of the devices, and yields the CUDA_VISIBLE_DEVICES that shows them."""
    folder = cache_folder() / "locks"
    paths = [folder / f"{device.uuid}.lock" for device in devices]
    with locks.hold(paths, stop, count=count) as taken:
        yield ",".join(path.stem for path in taken)
