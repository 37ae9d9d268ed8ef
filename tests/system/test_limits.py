"""cgroups are files of the kernel's format, in a directory of the test's."""

import os
import sys
import threading
from contextlib import ExitStack, closing

import psutil
import pytest

from harness.cache import eviction
from harness.scheduler.build_throttle import BuildThrottle
from harness.scheduler.jobserver import Jobserver, job_count
from harness.system import process
from harness.system.limits import HostLimits, MemoryStatus
from support import WINE, needs_linux, needs_windows, wait_for, write

VERSIONS = {
    "0::/pod/job": {
        "pod/cpu.max": "250000 100000",
        "pod/job/cpu.max": "max 100000",
        "pod/job/memory.max": "{}",
        "pod/job/memory.stat": "anon 100\nfile 7777\nshmem 20",
    },
    "3:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc": {
        "cpu,cpuacct/cpu.cfs_quota_us": "250000",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": "{}",
        "memory/memory.stat": "total_rss 100\ntotal_cache 7777\ntotal_shmem 20",
    },
}


@needs_linux("cgroups")
@pytest.mark.parametrize("groups", VERSIONS)
@pytest.mark.parametrize(("memory", "jobs"), [(2_400_000_000, 3), (1_600_000_000, 2), (5000, 1)])
def test_a_containers_limits_decide_the_jobs(tmp_path, monkeypatch, groups, memory, jobs):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    write(tmp_path / "proc/self/cgroup", groups)
    for name, text in VERSIONS[groups].items():
        write(tmp_path / "sys/fs/cgroup" / name, text.format(memory))
    limits = HostLimits(tmp_path)
    assert (job_count(None, limits), job_count(9, limits)) == (jobs, 9)
    assert limits.memory() == MemoryStatus(memory, memory - 120)


@pytest.mark.skipif(not hasattr(psutil.Process, "cpu_affinity"), reason="macOS has no affinity")
def test_only_the_cores_that_this_process_may_use_count():
    own = psutil.Process()
    cores = own.cpu_affinity()
    own.cpu_affinity(cores[:1])
    try:
        assert job_count(None, HostLimits()) == 1
    finally:
        own.cpu_affinity(cores)


IN_A_SMALL_JOB = """
import ctypes, struct
from harness.system.limits import HostLimits
from harness.system.windows import api
job = api.CreateJobObject(None, None)
limits = struct.pack("16xI100xQ16x", 0x200, 2**30)
api.SetInformationJobObject(job, 9, limits, len(limits))
api.AssignProcessToJobObject(job, -1)
memory = HostLimits().memory()
print(memory.total, 0 < memory.free < memory.total)
"""


@needs_windows("job objects")
@pytest.mark.skipif(WINE, reason="Wine does not keep a job's limits")
def test_the_memory_limit_of_its_job_counts():
    assert process.run_process([sys.executable, "-c", IN_A_SMALL_JOB]).output == f"{2**30} True\n"


def test_no_further_job_starts_while_memory_is_short():
    stop, free = threading.Event(), [1]

    with (
        closing(Jobserver(4, stop)) as jobserver,
        closing(BuildThrottle(jobserver, lambda: MemoryStatus(100, free[0]), stop)) as throttle,
    ):
        with throttle.join():
            wait_for(lambda: jobserver.idle() == 0)
            free[0] = 50
            wait_for(lambda: jobserver.idle() == 3)
            free[0] = 1
            wait_for(lambda: jobserver.idle() == 0)
        wait_for(lambda: jobserver.idle() == 4)


def test_a_toolchain_is_evicted_only_when_no_run_uses_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    monkeypatch.setenv("HARNESS_CACHE_LIMIT", "1K")
    toolchain = write(tmp_path / "toolchains/gcc-1/g++", "x" * 2000).parent
    with ExitStack() as held:
        eviction.use(toolchain, held, threading.Event())
        assert eviction.evict(before=2e10) == []
    assert eviction.evict(before=2e10) == [toolchain]
    assert not toolchain.exists()
