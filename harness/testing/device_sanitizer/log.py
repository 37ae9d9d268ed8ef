"""Reads what compute-sanitizer wrote about one process."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.model.device_faults import DeviceFault

_PREFIX = "========="
_LONGEST_LINE = 4000
_LONGEST_NAME = 200
_MOST_FAULTS = 5
_MOST_LINES_OF_A_REPORT = 30
_SUMMARY = re.compile(r"(?:ERROR|RACECHECK) SUMMARY: (\d{1,18}) ")
_NOT_ATTACHED = "terminated before first instrumented"
_NO_REPORT = re.compile(
    r"COMPUTE-SANITIZER|LEAK SUMMARY|Target application returned|Tracking kernels launched"
    r"|Error: (process didn't terminate|couldn't find exit code)"
)
_TOOL_PROBLEM = re.compile(r"Internal Sanitizer|.{0,200}Results might be incorrect")
_REFUSAL = re.compile(
    r"(?:Internal Sanitizer )?(?:Error|Fatal|Warning): .{0,200}"
    r"(?:not supported|[Ff]ailed to (?:init|load)|[Uu]nable to (?:init|find)|No attachable)"
)
_RACE = re.compile(r"(Error|Warning): Race reported between (\w+) access", re.IGNORECASE)
_FRAME = re.compile(r"(?:(?:^| access | Thread \(\S+\) )at |^Device Frame: ?)(.+)")
# A frame is "kernel(int)+0x10 in a.cu:3". Before CUDA 12.4 it was "0x10 in a.cu:3:kernel(int)".
_OLD_FRAME = re.compile(r"(?:0x\w+ in )?(?:(?P<file>.+?\.\w+):(?P<line>\d{1,9}):)?(?P<name>.+)")
_NEW_FRAME = re.compile(r"(?P<name>.+?)[+:]0x\w+(?: in (?P<file>.+):(?P<line>\d{1,9}))?")
_AFTER_FRAME = re.compile(r" \[(?:0x\w+|\d+ hazards?)\]$")
_CLONE = re.compile(r"\[clone (.+)\] ")
_TOOLCHAIN_HEADER = re.compile(
    r"/(?:targets/[^/]+|cuda[-\d.]*|CUDA/v[\d.]+|usr|Library)/include/|/lib/clang/|/include/c\+\+/"
)
_HOW = re.compile(r" is (out of bounds|misaligned)|^(Uninitialized access)")
_VARYING = re.compile(r" (?:at|to) (?:host access to |__\w+__ )?0x\w+| in block \(\S+\)| ?[.:]$")


class _DeviceFrame(NamedTuple):
    """A function in a report's device stack, and its place in the sources if that is known."""

    name: str
    file: str | None
    line: int | None


@dataclass(kw_only=True)
class SanitizerLog:
    """What one run of compute-sanitizer showed."""

    reports: dict[DeviceFault, str] = field(default_factory=dict)
    """This has the text of each of the first few distinct faults, undefined behaviour first."""
    summary: str = ""
    """The tool ends with this line if it has followed a process that used CUDA."""
    never_attached: bool = False
    refusal: str = ""
    """The tool said this about a device or a driver that it cannot work with."""
    problem: str = ""
    """The tool said this about a kernel that it could not follow."""

    @property
    def text(self) -> str:
        """Return the reports and the summary, as the tool wrote them."""
        return "\n".join(filter(None, [*self.reports.values(), self.summary]))


def read_log(text: str, tool: str) -> SanitizerLog:
    """Read a log, which may be unfinished. Lines that are not the tool's are ignored."""
    log, count = SanitizerLog(), None
    reports: dict[DeviceFault, str] = {}
    for block in _blocks(text):
        head = block[0].strip()
        if found := _SUMMARY.match(head):
            count, log.summary = int(found[1]) + (count or 0), log.summary or f"{_PREFIX} {head}"
        elif _NOT_ATTACHED in head:
            log.never_attached = True
        elif _REFUSAL.match(head):
            log.refusal = log.refusal or head
        elif _TOOL_PROBLEM.match(head):
            log.problem = log.problem or head
        elif not _NO_REPORT.match(head) and (_RACE.match(head) or not head.startswith("Warning")):
            shown = (f"{_PREFIX}{line}" for line in block[:_MOST_LINES_OF_A_REPORT])
            reports.setdefault(_fault([line.strip() for line in block], tool), "\n".join(shown))
    if count and not (reports or log.refusal or log.problem):
        what = log.summary.removeprefix(_PREFIX).strip()
        reports[DeviceFault(tool=tool, what=what)] = ""
    if count != 0 and not log.refusal:
        first = sorted(reports, key=lambda fault: not fault.is_undefined)[:_MOST_FAULTS]
        log.reports = {fault: reports[fault] for fault in first}
    return log


def _blocks(text: str) -> Iterator[list[str]]:
    """Yield the lines of each message without their prefix. All but the first are indented."""
    block: list[str] = []
    for line in text.splitlines():
        if not line.startswith(f"{_PREFIX} ") or not (rest := line[len(_PREFIX) :].rstrip()):
            continue
        if len(rest) > _LONGEST_LINE:  # A template's name may be huge, and its place comes last.
            rest = f"{rest[: _LONGEST_LINE // 2]}...{rest[-_LONGEST_LINE // 2 :]}"
        if rest.startswith("    "):
            block += [rest] if block else []
        else:
            yield from [block] if block else []
            block = [rest]
    yield from [block] if block else []


def _fault(lines: Sequence[str], tool: str) -> DeviceFault:
    """Describe a report by its kernel, and by the innermost line that is not in a CUDA header."""
    race = _RACE.match(lines[0])
    others = (n for n, line in enumerate(lines) if line.startswith("and ") and race)
    other = next(others, len(lines))
    frames = _frames(lines[0 if race else 1 : other])
    if race:
        level = "Warp-level race" if race[1].lower() == "warning" else "Race"
        what = f"{level} between a {race[2].lower()}{_other_access(lines[other:])}"
    else:
        how = next(filter(None, map(_HOW.search, lines[1:])), None)
        what = _VARYING.sub("", lines[0]).removeprefix("Error: ")[:_LONGEST_NAME]
        what += f" ({(how[1] or how[2]).lower()})" if how else ""
    if not frames:
        return DeviceFault(tool=tool, what=what)
    placed = [frame for frame in frames if frame.file]
    own = [frame for frame in placed if not _is_of_toolchain(frame)]
    place, outermost = [*own, *placed, *frames][0], frames[-1].name
    kernel = clone[1] if (clone := _CLONE.match(outermost)) else outermost
    if kernel.startswith("__assertfail"):
        return DeviceFault(tool=tool, what=what)
    kernel = f"{kernel[:_LONGEST_NAME]}..." if kernel[_LONGEST_NAME:] else kernel
    return DeviceFault(tool=tool, what=what, kernel=kernel, file=place.file, line=place.line)


def _other_access(lines: Sequence[str]) -> str:
    """Return the words for the second access of a race."""
    if not lines:
        return " and another access"
    words = f" and a {lines[0].removeprefix('and ').partition(' ')[0].lower()}"
    if place := next((frame for frame in _frames(lines) if frame.file), None):
        name = re.split(r"[/\\]", place.file or "")[-1][:_LONGEST_NAME]
        return f"{words} at {name}:{place.line}"
    return words


def _frames(lines: Sequence[str]) -> list[_DeviceFrame]:
    frames = []
    for found in filter(None, map(_FRAME.search, lines)):
        text = _AFTER_FRAME.sub("", found[1])
        parts = _NEW_FRAME.fullmatch(text) or _OLD_FRAME.fullmatch(text)
        if parts and not parts["name"].startswith(("0x", "NVIDIA Internal")):
            line = int(parts["line"]) if parts["line"] else None
            frames.append(_DeviceFrame(parts["name"], parts["file"], line))
    return frames


def _is_of_toolchain(frame: _DeviceFrame) -> bool:
    return bool(_TOOLCHAIN_HEADER.search((frame.file or "").replace("\\", "/")))
