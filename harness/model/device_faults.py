"""The device sanitizers, and the line in a case's message that says what one of them found."""

import re
from dataclasses import dataclass

DEVICE_SANITIZERS = ("memcheck", "synccheck", "initcheck", "racecheck")
"""These are compute-sanitizer's tools. A fault that an earlier one finds may upset a later one."""
UNCHECKED = "compute-sanitizer did not check this process"
"""The output of a case has these words if its verdict says nothing about its device code."""

_LINE = re.compile(
    rf"^(?:(?P<file>[^\n]{{1,1000}}):(?P<line>\d{{1,9}}): )?(?P<tool>{'|'.join(DEVICE_SANITIZERS)})"
    r" reports: (?P<what>[^\n]{1,300}?)(?:, in kernel (?P<kernel>[^\n]+))?$",
    re.MULTILINE,
)
_STOPS_ITSELF = re.compile(r"Warp assert|Trace/breakpoint trap")
# A copy of unset bytes is harmless in a structure's padding, and follows from any failed launch.
_OF_THE_HOST = re.compile(r"Host API|Uninitialized access|Program hit|Leaked|Unused memory")


@dataclass(frozen=True, kw_only=True)
class DeviceFault:
    """One report of a device sanitizer, without what varies between threads and between runs."""

    tool: str
    what: str
    kernel: str | None = None
    file: str | None = None
    line: int | None = None

    @property
    def is_trap(self) -> bool:
        """Return whether the kernel stopped itself, as at a failed `assert`."""
        return bool(_STOPS_ITSELF.match(self.what))

    @property
    def is_undefined(self) -> bool:
        """Return whether the report shows undefined behaviour in device code."""
        return not (self.is_trap or _OF_THE_HOST.match(self.what))

    @property
    def description(self) -> str:
        """Return the report without its file and line."""
        where = f", in kernel {self.kernel}" if self.kernel else ""
        return f"{self.tool} reports: {self.what}{where}"

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.description}" if self.file else self.description


def device_faults_in(message: str) -> list[DeviceFault]:
    """Return the faults that a case's message names, in its order."""
    return [
        DeviceFault(
            tool=found["tool"],
            what=found["what"],
            kernel=found["kernel"],
            file=found["file"],
            line=int(found["line"]) if found["line"] else None,
        )
        for found in (_LINE.finditer(message) if "check reports: " in message else ())
    ]


def device_sanitizer_in(value: str) -> str | None:
    """Return the device sanitizer in a value of the sanitizer axis, if it has one."""
    return next((name for name in value.split("+") if name in DEVICE_SANITIZERS), None)


def host_sanitizers_in(value: str) -> str:
    """Return a value of the sanitizer axis without its device sanitizer."""
    return "+".join(name for name in value.split("+") if name not in DEVICE_SANITIZERS) or "none"
