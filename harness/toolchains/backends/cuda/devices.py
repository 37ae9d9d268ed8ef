"""Lists the host's NVIDIA GPUs and MIG devices through nvidia-smi, as CUDA would see them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from harness.model.results import GpuDevice
from harness.system import process
from harness.toolchains.backends.cuda.libcuda import ask_libcuda

_FIELDS = "index,uuid,name,compute_cap,driver_version,compute_mode,mig.mode.current"
_ROW = re.compile(
    r"^(?P<index>\d+), *(?P<uuid>\S+), *(?P<name>.+?), *(?:(?P<capability>\d+\.\d), *)?"
    r"(?P<driver>\d[\d.]*)(?:, *(?P<mode>[^,\n]+), *(?P<mig>[^,\n]+?))?\s*$",
    re.MULTILINE,
)
_LISTED = re.compile(r"^\s*(?:GPU \d+:.*|MIG (\S+) +Device +\d+: *)\(UUID: (\S+)\)", re.MULTILINE)
_MIG = "MIG-"
# The name of a compute instance that has only a part of its GPU instance, such as 1c.3g.20gb.
_PART_OF_INSTANCE = re.compile(r" MIG \d+c\.")
# Before this branch of the driver, a process sees one MIG device at most.
_SEVERAL_MIG_DEVICES = 570


@dataclass
class NvidiaGpus:
    """The NVIDIA devices that this process may use."""

    devices: tuple[GpuDevice, ...] = ()
    exclusive: set[str] = field(default_factory=set)
    """The compute mode of the devices with these UUIDs allows one process at a time."""


def visible_nvidia_gpus() -> tuple[GpuDevice, ...]:
    """Return the devices that CUDA_VISIBLE_DEVICES allows. A missing or dead driver gives none."""
    return find_nvidia_gpus().devices


def find_nvidia_gpus() -> NvidiaGpus:
    """Find the visible devices. A GPU in MIG mode is not one itself, but each instance of it is."""
    rows = _query()
    instances = _mig_instances() if any(row["mig"] in (None, "Enabled") for row in rows) else {}
    gpus = {row["index"]: _gpu(row) for row in rows}
    if any(gpu.capability is None for gpu in gpus.values()):
        gpus = _with_capabilities(gpus)
    parts: dict[GpuDevice, list[GpuDevice]] = {}
    exclusive: set[str] = set()
    prohibited: set[GpuDevice] = set()
    for row in rows:
        gpu = gpus[row["index"]]
        own = instances.get(gpu.uuid, {}).items()
        parts[gpu] = [replace(gpu, uuid=id, name=f"{gpu.name} MIG {kind}") for id, kind in own]
        if not (own or row["mig"] == "Enabled"):
            parts[gpu] = [gpu]
        if row["mode"] == "Prohibited":
            prohibited.update(parts[gpu])
        elif (row["mode"] or "").startswith("Exclusive") and not _has_mps_server():
            exclusive.update(device.uuid for device in parts[gpu])
    return NvidiaGpus(tuple(d for d in _allowed(gpus, parts) if d not in prohibited), exclusive)


def _query() -> list[re.Match[str]]:
    """Return nvidia-smi's row for each GPU. An old driver does not know compute capabilities."""
    for fields in (_FIELDS, _FIELDS.replace("compute_cap,", "")):
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        answer = process.query_process(command)
        if '"compute_cap"' not in answer.output:
            break
    return list(_ROW.finditer(answer.output)) if answer.ok else []


def _gpu(row: re.Match[str]) -> GpuDevice:
    capability = int(row["capability"].replace(".", "")) if row["capability"] else None
    return GpuDevice(
        name=row["name"], uuid=row["uuid"], capability=capability, driver=row["driver"]
    )


def _with_capabilities(gpus: Mapping[str, GpuDevice]) -> dict[str, GpuDevice]:
    answer = ask_libcuda(os.environ)
    known = answer.devices if answer else {}
    return {
        index: replace(gpu, capability=known.get(_bare(gpu.uuid), gpu.capability))
        for index, gpu in gpus.items()
    }


def _mig_instances() -> dict[str, dict[str, str]]:
    """Return the profile of each MIG device, by the UUID of its GPU and then by its own."""
    found: dict[str, dict[str, str]] = {}
    own: dict[str, str] = {}
    for profile, uuid in _LISTED.findall(process.query_process(["nvidia-smi", "-L"]).output):
        if profile:
            own[uuid] = profile
        else:
            own = found[uuid] = {}
    return found


def _has_mps_server() -> bool:
    """Tell whether the Multi-Process Service runs, through which processes share any GPU."""
    pipes = os.getenv("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    return os.access(Path(pipes, "control"), os.F_OK)


def _allowed(
    gpus: Mapping[str, GpuDevice], parts: Mapping[GpuDevice, Sequence[GpuDevice]]
) -> list[GpuDevice]:
    """Return the devices that CUDA_VISIBLE_DEVICES names. `parts` has the devices of each GPU."""
    devices = [device for own in parts.values() for device in own]
    if (allowed := os.getenv("CUDA_VISIBLE_DEVICES")) is None:
        return devices
    entries = [entry.strip() for entry in allowed.split(",")]
    # nvidia-smi counts GPUs by their place on the bus. By default CUDA counts the fastest first.
    by_bus = os.getenv("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    is_in_order = by_bus or len({gpu.name for gpu in gpus.values()}) < 2
    is_sure = is_in_order and devices == list(gpus.values())
    has_unsure_number = any(map(str.isdecimal, entries)) and not is_sure
    # Only the driver knows which MIG device the older form, MIG-GPU-UUID/GI/CI, names.
    if (has_unsure_number or "/" in allowed) and (answer := ask_libcuda(os.environ)):
        known = {_bare(device.uuid): device for device in devices}
        if known.keys() >= answer.devices.keys():
            return [known[uuid] for uuid in answer.devices]
    visible: list[GpuDevice] = []
    for entry in entries:
        if entry.startswith(_MIG):
            named = [device for device in devices if device.uuid.startswith(entry)]
        else:
            whole = (gpu for n, gpu in gpus.items() if entry == n or gpu.uuid.startswith(entry))
            named = [device for gpu in whole for device in parts[gpu][:1]]
        if not entry or len(named) != 1:
            break  # CUDA, too, ignores everything from the first entry that it does not know.
        visible += named
    return list(dict.fromkeys(visible))


def _bare(uuid: str) -> str:
    return uuid.partition("-")[2]


def is_mig(device: GpuDevice) -> bool:
    return device.uuid.startswith(_MIG)


def driver_branch(device: GpuDevice) -> int:
    """Return the first number of the driver's version."""
    return int(device.driver.partition(".")[0])


def usable_together(devices: Sequence[GpuDevice], count: int) -> list[GpuDevice]:
    """Return devices of which one process can see any `count`. Whole GPUs are preferred."""
    whole = [device for device in devices if not is_mig(device)]
    if count < 2 or len(whole) >= count:
        return list(devices) if count < 2 else whole
    recent = (device for device in devices if driver_branch(device) >= _SEVERAL_MIG_DEVICES)
    several = [device for device in recent if not _PART_OF_INSTANCE.search(device.name)]
    return max(whole, several, list(devices[:1]), key=len)
