"""Finds the cores and the memory that this process may use, within its container's limits."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

if sys.platform == "win32":
    from harness.system.windows import job_objects


@dataclass(frozen=True)
class MemoryStatus:
    """The total and the free memory that this process may use, in bytes."""

    total: int
    free: int


class HostLimits:
    """The CPU and memory limits of this process, from the host, cgroups or a Windows job object.

    Both versions of cgroups are read. Every group above this process's own limits it too.
    """

    def __init__(self, root: Path = Path("/")) -> None:
        self._groups = list(_groups(root))

    def cores(self) -> int:
        """Return the number of cores that this process may use."""
        counts = [_usable_cores()]
        for group in self._groups:
            version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
            match _numbers(group / "cpu.max") or version_1:
                case [quota, period] if quota > 0 and period > 0:
                    counts.append(math.ceil(quota / period))
        return min(counts)

    def memory(self) -> MemoryStatus:
        """Return the total and the free memory under the tightest limit."""
        host = psutil.virtual_memory()
        total, free = host.total, host.available
        for group in self._groups:
            match _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes"):
                case [limit] if limit < host.total:
                    total, free = min(total, limit), min(free, limit - _used_memory(group))
        if sys.platform == "win32" and (most := job_objects.own_memory_limit()):
            total, free = min(total, most), min(free, most - _committed_memory())
        return MemoryStatus(total, free)


def _usable_cores() -> int:
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    elif sys.platform == "win32":
        capped = math.ceil(cores * job_objects.own_cpu_share())
        # An affinity mask covers only one processor group, which has at most 64 cores.
        allowed = len(psutil.Process().cpu_affinity()) if cores <= 64 else cores
        cores = min(capped, allowed) or cores
    return cores


def _committed_memory() -> int:
    """Return the memory committed by this process and its descendants, which a job limits."""
    own, total = psutil.Process(), 0
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_info().vms
    return total


def _groups(root: Path) -> Iterator[Path]:
    """Yield the directories of this process's CPU and memory cgroups, and of their ancestors."""
    mount = root / "sys/fs/cgroup"
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or {"cpu", "memory"} & set(controllers.split(",")):
                # In a container the path may be the host's, with only its end mounted.
                own = Path(path.lstrip("/"))
                yield from (mount / controllers / group for group in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """Return the integers in a file, or an empty list if the file is absent or says `max`."""
    with suppress(OSError, ValueError):
        return [int(word) for word in file.read_text().split()]
    return []


def _used_memory(group: Path) -> int:
    """Return the memory that a cgroup uses, less the page cache, which the kernel can reclaim."""
    with suppress(OSError, ValueError):
        figures = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        names = ("anon", "shmem") if "anon" in figures else ("total_rss", "total_shmem")
        return sum(int(figures.get(name, 0)) for name in names)
    return 0
