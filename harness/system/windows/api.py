"""Declares the Windows API calls that the standard library does not have."""

import ctypes
import sys
from collections.abc import Callable
from ctypes.wintypes import BOOL, DWORD, HANDLE, LONG, LPCWSTR, LPVOID, UINT
from typing import Any

assert sys.platform == "win32"

_KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
_NATIVE = ctypes.WinDLL("ntdll")


def _kernel32(name: str, result: Any, *arguments: Any, raises: bool = True) -> Callable[..., int]:
    """Wrap a kernel32 function. With `raises`, a result of zero raises OSError."""
    function = _KERNEL[name]
    function.restype, function.argtypes = result, arguments

    def call(*values: object) -> int:
        answer: int = function(*values)
        if raises and not answer:
            raise ctypes.WinError(ctypes.get_last_error())
        return answer

    return call


def _ntdll(name: str, *arguments: Any) -> Callable[..., None]:
    """Wrap an ntdll function, so that a failure status raises OSError."""
    function = _NATIVE[name]
    function.restype, function.argtypes = LONG, arguments

    def call(*values: object) -> None:
        if (status := function(*values)) < 0:
            raise ctypes.WinError(_NATIVE.RtlNtStatusToDosError(status))

    return call


ConsoleHandler = ctypes.WINFUNCTYPE(BOOL, DWORD)

AssignProcessToJobObject = _kernel32("AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
CloseHandle = _kernel32("CloseHandle", BOOL, HANDLE)
CreateJobObject = _kernel32("CreateJobObjectW", HANDLE, LPVOID, LPCWSTR)
CreateSemaphore = _kernel32("CreateSemaphoreW", HANDLE, LPVOID, LONG, LONG, LPCWSTR)
GetErrorMode = _kernel32("GetErrorMode", UINT, raises=False)
GetFinalPathNameByHandle = _kernel32(
    "GetFinalPathNameByHandleW", DWORD, HANDLE, LPVOID, DWORD, DWORD
)
LockFileEx = _kernel32("LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID)
NtQuerySemaphore = _ntdll("NtQuerySemaphore", HANDLE, DWORD, LPVOID, DWORD, LPVOID)
NtResumeProcess = _ntdll("NtResumeProcess", HANDLE)
QueryInformationJobObject = _kernel32(
    "QueryInformationJobObject", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID
)
ReleaseSemaphore = _kernel32("ReleaseSemaphore", BOOL, HANDLE, LONG, LPVOID)
SetConsoleCtrlHandler = _kernel32("SetConsoleCtrlHandler", BOOL, ConsoleHandler, BOOL)
SetErrorMode = _kernel32("SetErrorMode", UINT, UINT, raises=False)
SetInformationJobObject = _kernel32("SetInformationJobObject", BOOL, HANDLE, DWORD, LPVOID, DWORD)
TerminateJobObject = _kernel32("TerminateJobObject", BOOL, HANDLE, UINT)
UnlockFileEx = _kernel32("UnlockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, LPVOID)
_WaitForSingleObject = _kernel32("WaitForSingleObject", DWORD, HANDLE, DWORD, raises=False)


def wait(handle: int, seconds: float) -> bool:
    """Wait for a handle to be signalled. Return False if the time ran out."""
    return _WaitForSingleObject(handle, round(1000 * seconds)) == 0
