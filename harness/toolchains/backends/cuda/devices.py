"""Lists the host's NVIDIA GPUs through nvidia-smi."""

import os
import re

from harness.model.results import GpuDevice
from harness.system import process

_QUERY = "--query-gpu=index,uuid,name,compute_cap,driver_version"
_ROW = re.compile(r"^(\d+), *(\S+), *(.+), *(\d+)\.(\d), *(\S+)\s*$", re.MULTILINE)


def visible_nvidia_gpus() -> tuple[GpuDevice, ...]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES allows. A missing or dead driver gives none."""
    answer = process.query_process(["nvidia-smi", _QUERY, "--format=csv,noheader"])
    by_index = {
        index: GpuDevice(name=name, uuid=uuid, capability=int(major + minor), driver=driver)
        for index, uuid, name, major, minor, driver in _ROW.findall(answer.output)
        if answer.ok
    }
    allowed = os.getenv("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return tuple(by_index.values())
    visible: list[GpuDevice] = []
    for entry in map(str.strip, allowed.split(",")):
        named = [d for index, d in by_index.items() if entry == index or d.uuid.startswith(entry)]
        if not entry or len(named) != 1:
            break  # CUDA, too, ignores everything from the first entry that it does not know.
        visible += named
    return tuple(dict.fromkeys(visible))
