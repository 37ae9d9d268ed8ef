"""Lists the host's AMD GPUs through rocminfo, and selects among them."""

import os
import platform
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.model.results import GpuDevice
from harness.system import process

_RUNTIME = "ROCR_VISIBLE_DEVICES"
# These index the devices that ROCR_VISIBLE_DEVICES leaves. HIP obeys the first one that is set.
_HIP = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_BY_INDEX = "amdgpu-"


def visible(env: Mapping[str, str]) -> tuple[GpuDevice, ...]:
    """Return the GPUs that a HIP program with this environment can see."""
    devices = _listed({name: value for name, value in env.items() if name != _RUNTIME})
    for name in (_RUNTIME, next(filter(env.get, _HIP), None)):
        if name and name in env:
            devices = _named(devices, env[name])
    return tuple(devices)


def selecting(uuids: Sequence[str]) -> dict[str, str]:
    """Return the environment variables that show a process exactly these GPUs."""
    names = ",".join(uuid.removeprefix(_BY_INDEX) for uuid in uuids)
    indices = ",".join(map(str, range(len(uuids))))
    # To HIP an empty list means every device, and an unknown index means none.
    return {_RUNTIME: names or "-1", **dict.fromkeys(_HIP, indices or "-1")}


def _listed(env: Mapping[str, str]) -> list[GpuDevice]:
    """Return every GPU that rocminfo lists. A GPU without a unique UUID is named by its index."""
    own = Path(env.get("ROCM_PATH", "/opt/rocm"), "bin")
    program = shutil.which("rocminfo", path=os.pathsep.join([*os.get_exec_path(env), str(own)]))
    answer = process.run_process([program or "rocminfo"], env=env, timeout=60, keep=2**24)
    head, *agents = re.split(r"^Agent \d+\s*$", answer.output, flags=re.MULTILINE)
    # The kernel's own module has no version.
    module = re.search(r"ROCk module version (\S+)", head)
    driver = module[1] if module else f"of Linux {platform.release()}"
    gpus = [each for each in map(_fields, agents) if answer.ok and each.get("Device Type") == "GPU"]
    uuids = [each.get("Uuid", "GPU-XX") for each in gpus]
    return [
        GpuDevice(
            name=gpu.get("Marketing Name") or f"AMD {gpu['Name']}",
            uuid=uuid if uuid != "GPU-XX" and uuids.count(uuid) == 1 else f"{_BY_INDEX}{index}",
            architecture=gpu["Name"],
            driver=driver,
        )
        for index, (gpu, uuid) in enumerate(zip(gpus, uuids, strict=True))
    ]


def _fields(agent: str) -> dict[str, str]:
    """Parse an agent's own fields. Those of its pools and instruction sets are indented further."""
    pairs = re.findall(r"^  (\w[^:\n]*):(.*)$", agent, re.MULTILINE)
    return {name: value.strip() for name, value in pairs}


def _named(devices: Sequence[GpuDevice], entries: str) -> list[GpuDevice]:
    """Return the devices that a comma-separated list of indices and UUIDs selects."""
    chosen: list[GpuDevice] = []
    for entry in map(str.strip, entries.lower().split(",")):
        if entry.startswith("gpu-"):
            named = [device for device in devices if device.uuid.lower().startswith(entry)]
        else:
            named = [device for index, device in enumerate(devices) if entry == str(index)]
        if len(named) != 1:
            break  # The runtime, too, ignores everything from the first unknown entry.
        chosen += named
    return list(dict.fromkeys(chosen))
