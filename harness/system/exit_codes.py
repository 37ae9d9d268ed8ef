"""Interprets a process's exit status: whether it crashed, and what the crash is called."""

import re
import signal
import sys

_WINDOWS_EXCEPTIONS = {
    0x40000015: "fatal exit",
    0x80000001: "guard page violation",
    0x80000002: "misaligned data",
    0x80000003: "breakpoint",
    0xC0000005: "access violation",
    0xC0000006: "in-page error",
    0xC0000008: "invalid handle",
    0xC0000017: "out of memory",
    0xC000001D: "illegal instruction",
    0xC000007B: "a DLL is not for this processor",
    0xC000008C: "array bounds exceeded",
    0xC000008E: "floating-point division by zero",
    0xC0000090: "invalid floating-point operation",
    0xC0000091: "floating-point overflow",
    0xC0000094: "integer division by zero",
    0xC0000095: "integer overflow",
    0xC0000096: "privileged instruction",
    0xC00000FD: "stack overflow",
    0xC0000135: "a DLL was not found",
    0xC0000139: "a DLL lacks an entry point",
    0xC000013A: "Ctrl-C",
    0xC0000142: "a DLL failed to initialise",
    0xC0000374: "heap corruption",
    0xC0000409: "abort or stack buffer overrun",
    0xC0000417: "invalid parameter to the C runtime",
    0xC0000420: "assertion failure",
    0xE06D7363: "uncaught C++ exception",
}
_WINDOWS_ERRORS = range(0xC0000000, 0xD0000000)
# MinGW's abort() and that of MSVC's debug runtime exit with 3. So does Catch2 after three failures.
_ABORT = 3
_ABORT_MESSAGE = re.compile(
    r"^(terminate called|Assertion failed[:!]|abnormal program termination|Fatal Python error"
    r"|This application has requested the Runtime to terminate|libc\+\+abi: terminating)",
    re.MULTILINE,
)
_WINE_MESSAGES = {
    "wine: Unhandled page fault": 0xC0000005,
    "wine: Unhandled illegal instruction": 0xC000001D,
    "wine: Unhandled division by zero": 0xC0000094,
    "wine: Unhandled stack overflow": 0xC00000FD,
    "err:module:import_dll Library .* not found": 0xC0000135,
}


def crash_name(code: int, output: str) -> str | None:
    """Return the name of the signal or Windows exception that ended a process, if one did."""
    if code < 0:
        try:
            return signal.Signals(-code).name
        except ValueError:
            return f"signal {-code}"
    if code in _WINDOWS_EXCEPTIONS or code in _WINDOWS_ERRORS:
        return f"{_WINDOWS_EXCEPTIONS.get(code, 'exception')} (0x{code:08X})"
    if sys.platform == "win32" and code == _ABORT and _ABORT_MESSAGE.search(output[-2000:]):
        return f"abort (exit status {code})"
    return None


def status_under_wine(code: int, output: str) -> int:
    """Recover a program's full exit status from Wine's output. Wine passes on only one byte."""
    reported = re.search(r"^wine: Unhandled exception 0x([\da-fA-F]{8})", output, re.MULTILINE)
    known = (status for message, status in _WINE_MESSAGES.items() if re.search(message, output))
    for status in (*known, *([int(reported[1], 16)] if reported else [])):
        if status & 0xFF == code:
            return status
    is_abort = code == _ABORT and _ABORT_MESSAGE.search(output[-2000:])
    return -signal.SIGABRT if is_abort else code


def describe_status(code: int) -> str:
    """Describe an exit status. Restore its sign, since Windows reports -1 as unsigned."""
    return f"exit status {code - 2**32 if code >= 2**31 else code}"
