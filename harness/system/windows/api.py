"""The calls into Windows that the standard library lacks."""

import ctypes
import sys
from collections.abc import Callable
from ctypes.wintypes import BOOL, DWORD, HANDLE, LONG, LPCWSTR, LPVOID, UINT
from typing import Any

assert sys.platform == "win32"

_KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
_NATIVE = ctypes.WinDLL("ntdll")


def _declared(name: str, result: Any, *arguments: Any, raises: bool = True) -> Callable[..., int]:
    """With `raises`, a result of zero is an OSError."""
    function = _KERNEL[name]
    function.restype, function.argtypes = result, arguments

    def call(*values: object) -> int:
        answer: int = function(*values)
        if raises and not answer:
            raise ctypes.WinError(ctypes.get_last_error())
        return answer

    return call


def _native(name: str, *arguments: Any) -> Callable[..., None]:
    function = _NATIVE[name]
    function.restype, function.argtypes = LONG, arguments

    def call(*values: object) -> None:
        if (status := function(*values)) < 0:
            raise ctypes.WinError(_NATIVE.RtlNtStatusToDosError(status))

    return call


ConsoleHandler = ctypes.WINFUNCTYPE(BOOL, DWORD)

AssignProcessToJobObject = _declared("AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
CloseHandle = _declared("CloseHandle", BOOL, HANDLE)
CreateJobObject = _declared("CreateJobObjectW", HANDLE, LPVOID, LPCWSTR)
CreateSemaphore = _declared("CreateSemaphoreW", HANDLE, LPVOID, LONG, LONG, LPCWSTR)
GetErrorMode = _declared("GetErrorMode", UINT, raises=False)
GetFinalPathNameByHandle = _declared(
    "GetFinalPathNameByHandleW", DWORD, HANDLE, LPVOID, DWORD, DWORD
)
LockFileEx = _declared("LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID)
NtQuerySemaphore = _native("NtQuerySemaphore", HANDLE, DWORD, LPVOID, DWORD, LPVOID)
NtResumeProcess = _native("NtResumeProcess", HANDLE)
QueryInformationJobObject = _declared(
    "QueryInformationJobObject", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID
)
ReleaseSemaphore = _declared("ReleaseSemaphore", BOOL, HANDLE, LONG, LPVOID)
SetConsoleCtrlHandler = _declared("SetConsoleCtrlHandler", BOOL, ConsoleHandler, BOOL)
SetErrorMode = _declared("SetErrorMode", UINT, UINT, raises=False)
SetInformationJobObject = _declared("SetInformationJobObject", BOOL, HANDLE, DWORD, LPVOID, DWORD)
TerminateJobObject = _declared("TerminateJobObject", BOOL, HANDLE, UINT)
UnlockFileEx = _declared("UnlockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, LPVOID)
_WaitForSingleObject = _declared("WaitForSingleObject", DWORD, HANDLE, DWORD, raises=False)


def wait(handle: int, seconds: float) -> bool:
    """False if the time ran out."""
    return _WaitForSingleObject(handle, round(1000 * seconds)) == 0
