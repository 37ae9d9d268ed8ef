"""Follows how much of each NVIDIA GPU is in use, through one nvidia-smi that keeps reporting.

It asks only about whole GPUs, since in a container nvidia-smi cannot tell processes apart.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Event

from harness.model.errors import RunStopped
from harness.model.gpu_reading import GpuReading
from harness.model.results import GpuDevice
from harness.system import process
from harness.toolchains.backends.cuda.devices import is_mig

_QUERY = "--query-gpu=uuid,memory.used,memory.free,utilization.gpu"
_ROW = re.compile(r"(\S+), *(\d+), *(\d+), *(?:(\d+)|\[?[A-Z][^,]*)\s*")
# A case may hold its memory only briefly. One reading of one GPU costs about 0.6 ms.
_MILLISECONDS_PER_GPU = 10
_MOST_MILLISECONDS = 40


def follow_nvidia_gpus(
    devices: Sequence[GpuDevice], report: Callable[[GpuReading | None], None], stop: Event
) -> None:
    """Report readings until `stop` is set, and None for each device that gives none."""
    if not (uuids := [device.uuid for device in devices if not is_mig(device)]):
        return
    for _ in devices[len(uuids) :]:
        report(None)
    interval = min(_MILLISECONDS_PER_GPU * len(uuids), _MOST_MILLISECONDS)
    command = ["nvidia-smi", _QUERY, "--format=csv,noheader,nounits", f"--id={','.join(uuids)}"]
    has_answered = True

    def read(line: str) -> None:
        nonlocal has_answered
        if row := _ROW.fullmatch(line):
            has_answered = True
            report(GpuReading(row[1], int(row[2]), int(row[3]), int(row[4] or 0) / 100))
        else:
            report(None)

    # If nvidia-smi ends after it has worked, it is started again.
    with suppress(RunStopped, OSError):
        while has_answered:
            has_answered = False
            process.run_process([*command, "-lms", str(interval)], on_line=read, stop=stop)
            stop.wait(interval / 1000)
