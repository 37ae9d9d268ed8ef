"""A stand-in for nvidia-smi, with one GPU of 10,000 MiB that scripted cases take memory from."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

scripts = Path(os.environ["SCRIPTS"])


def used():
    total = 0
    for holder in (scripts / "memory").glob("[0-9]*"):
        with suppress(ProcessLookupError, FileNotFoundError):
            os.kill(int(holder.name), 0)
            total += int(holder.read_text())
    return total


def row(fields):
    memory = used()
    known = {
        "index": 0,
        "uuid": os.environ["SIMULATED_UUID"],
        "name": "Simulated",
        "compute_cap": "9.0",
        "driver_version": os.getenv("SIMULATED_DRIVER", "999.1"),
        "compute_mode": os.getenv("SIMULATED_MODE", "Default"),
        "mig.mode.current": "[N/A]",
        "memory.used": memory,
        "memory.free": 10000 - memory,
        "utilization.gpu": 0,
    }
    return ", ".join(str(known[field]) for field in fields)


query = sys.argv[1].removeprefix("--query-gpu=").split(",")
print(row(query), flush=True)
while "-lms" in sys.argv:
    (scripts / "reading").touch()
    time.sleep(0.02)
    print(row(query), flush=True)
