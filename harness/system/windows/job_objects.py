"""Windows job objects: sets of processes that no descendant can leave."""

import ctypes
import sys
import time
from contextlib import suppress
from ctypes import Structure, c_int64, c_size_t
from ctypes.wintypes import DWORD
from typing import TypeVar

from harness.system.windows import api

assert sys.platform == "win32"

_ACCOUNTING, _LIMITS, _CPU_RATE = 1, 9, 15
_JOB_MEMORY, _DIE_ON_UNHANDLED_EXCEPTION, _KILL_ON_JOB_CLOSE = 0x200, 0x400, 0x2000
_RATE_IS_ON, _HARD_CAP, _MIN_MAX_RATE = 0x1, 0x4, 0x10
_KILL_WAIT_SECONDS = 5.0

_S = TypeVar("_S", bound=Structure)


class _JobBasicLimits(Structure):
    """The JOBOBJECT_BASIC_LIMIT_INFORMATION structure."""

    _fields_ = (
        ("times", c_int64 * 2),
        ("flags", DWORD),
        ("working_set", c_size_t * 2),
        ("processes", DWORD),
        ("affinity", c_size_t),
        ("classes", DWORD * 2),
    )


class _JobExtendedLimits(Structure):
    """The JOBOBJECT_EXTENDED_LIMIT_INFORMATION structure."""

    _fields_ = (
        ("basic", _JobBasicLimits),
        ("io", c_int64 * 6),
        ("process_memory", c_size_t),
        ("job_memory", c_size_t),
        ("peaks", c_size_t * 2),
    )


class _JobAccounting(Structure):
    """The JOBOBJECT_BASIC_ACCOUNTING_INFORMATION structure."""

    _fields_ = (
        ("times", c_int64 * 4),
        ("page_faults", DWORD),
        ("total", DWORD),
        ("active", DWORD),
        ("terminated", DWORD),
    )


class _JobCpuRate(Structure):
    """The JOBOBJECT_CPU_RATE_CONTROL_INFORMATION structure."""

    _fields_ = (("flags", DWORD), ("rate", DWORD))


class WindowsJobObject:
    """A Windows job object, whose processes end when it is closed or the harness is killed."""

    def __init__(self) -> None:
        self._handle = api.CreateJobObject(None, None)
        self._limit(_DIE_ON_UNHANDLED_EXCEPTION | _KILL_ON_JOB_CLOSE)

    def add(self, process: int) -> None:
        """Put the process with this handle into the job."""
        api.AssignProcessToJobObject(self._handle, process)

    def is_empty(self) -> bool:
        return not _query(self._handle, _ACCOUNTING, _JobAccounting()).active

    def end(self) -> None:
        """Kill the job's processes and wait for them, since their open files cannot be removed."""
        api.TerminateJobObject(self._handle, 1)
        deadline = time.monotonic() + _KILL_WAIT_SECONDS
        while not self.is_empty() and time.monotonic() < deadline:
            time.sleep(0.001)

    def keep_processes(self) -> None:
        """Let the job's processes live on after it is closed."""
        self._limit(_DIE_ON_UNHANDLED_EXCEPTION)

    def close(self) -> None:
        api.CloseHandle(self._handle)

    def _limit(self, flags: int) -> None:
        limits = _JobExtendedLimits(_JobBasicLimits(flags=flags))
        size = ctypes.sizeof(limits)
        api.SetInformationJobObject(self._handle, _LIMITS, ctypes.byref(limits), size)


def own_memory_limit() -> int | None:
    """Return the memory limit of the job that this process is in, as in a container, if any."""
    with suppress(OSError):
        limits = _query(None, _LIMITS, _JobExtendedLimits())
        return int(limits.job_memory) if limits.basic.flags & _JOB_MEMORY else None
    return None


def own_cpu_share() -> float:
    """Return the fraction of the host's cores that this process's job may use."""
    with suppress(OSError):
        cap = _query(None, _CPU_RATE, _JobCpuRate())
        if cap.flags & _RATE_IS_ON and cap.flags & (_HARD_CAP | _MIN_MAX_RATE):
            return int(cap.rate >> 16 if cap.flags & _MIN_MAX_RATE else cap.rate) / 10_000
    return 1.0


def _query(job: int | None, kind: int, answer: _S) -> _S:
    api.QueryInformationJobObject(job, kind, ctypes.byref(answer), ctypes.sizeof(answer), None)
    return answer
