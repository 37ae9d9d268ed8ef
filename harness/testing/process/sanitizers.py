"""Recognises sanitizers and their reports, and sets the variables that they run under."""

import math
import os
import re
import shutil
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from harness.model.results import FAILING, CaseAttempt, Verdict
from harness.system.files import contains
from harness.toolchains import versions_in

_RUNTIMES = ("ASAN", "LSAN", "TSAN", "UBSAN")
_RELEASE = re.compile(r"llvm(?:-symbolizer)?-?(\d+)")
_SYMBOLS = (b"__asan_init", b"__lsan_init", b"__msan_init", b"__tsan_init", b"__ubsan_handle_")
_WORDS = ("Sanitizer: ", "runtime error: ", "ERROR SUMMARY: ")
_BYTES = tuple(word.encode() for word in _WORDS)
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m")
_REPORT = re.compile(
    r"SUMMARY: \w{1,30}Sanitizer: .*|(?:ERROR|WARNING): (?:Address|Leak|Memory|Thread)Sanitizer: .*"
    # An interpreter under test may say "runtime error" too, but not of a C++ file.
    r"|(?:\.(?:[chCH](?:c|h|pp|xx|u|uh|ip)?|[it]pp|inl|inc|tcc)|/\w{1,40}):\d{1,9}:(?:\d{1,9}:)?"
    r" runtime error: .*|ERROR SUMMARY: [1-9].*"
)
# Any wording will do for a process that is already known to have failed.
_SUMMARY = re.compile(
    r"^SUMMARY: \w+Sanitizer: .*|^.{0,500}: runtime error: .*|ERROR SUMMARY: [1-9].*", re.MULTILINE
)


def has_sanitizer(file: Path) -> bool:
    """Return whether a program or library was built with a sanitizer."""
    # Any word of a command may be asked about, and Path.is_file refuses a long one.
    return os.path.isfile(file) and contains(file, _SYMBOLS)  # noqa: PTH113


def report_in(output: str) -> str:
    """Return the first line that belongs to a sanitizer's or a checker's report, if any does."""
    if not any(word in output for word in _WORDS):
        return ""
    found = _REPORT.search(output := _COLOUR.sub("", output))
    return output[output.rfind("\n", 0, found.start()) + 1 : found.end()][-1000:] if found else ""


def summary_in(output: str) -> str:
    """Return the line that best sums up a checker's findings in the output of a failed process."""
    found = _SUMMARY.findall(output)
    return next((line for line in found if "runtime error" in line), found[-1]) if found else ""


def report_in_chunk(chunk: bytes) -> str:
    """Return the first line of a report in a chunk of output, decoding it only if need be."""
    has_word = any(word in chunk for word in _BYTES)
    return report_in(chunk.decode(errors="replace")) if has_word else ""


def failed_by(report: str, attempt: CaseAttempt) -> CaseAttempt:
    """Return the attempt as a failure that names the report."""
    if attempt.verdict in FAILING:
        return replace(attempt, message=f"{attempt.message}\n{report}")
    message = f"a sanitizer reported a fault, though the test went on to pass\n{report}"
    return replace(attempt, verdict=Verdict.FAILED, message=message)


def sanitizer_environment(env: Mapping[str, str], *, on_device: bool) -> dict[str, str]:
    """Return `env` with defaults for the sanitizers' variables.

    Every program gets them, since a project may turn on a sanitizer by itself.
    """
    # A sanitizer that goes on reports each place once, and lets the case pass.
    options = dict.fromkeys(("TSAN_OPTIONS", "UBSAN_OPTIONS"), "halt_on_error=1")
    if on_device:
        # GPU drivers map memory where AddressSanitizer would keep a gap.
        options["ASAN_OPTIONS"] = "protect_shadow_gap=0"
    joined = {name: ":".join(filter(None, [own, env.get(name)])) for name, own in options.items()}
    symbolizer = _symbolizer(env.get("PATH", "")) if sys.platform == "linux" else None
    named = {f"{runtime}_SYMBOLIZER_PATH": symbolizer for runtime in _RUNTIMES if symbolizer}
    return {**named, **env, **joined}


@cache
def _symbolizer(path: str) -> str | None:
    """Return the newest llvm-symbolizer on the path, or else addr2line.

    clang's runtimes look for one name only. Without it they print addresses, and cannot suppress by
    function. Debian's clang and conda-forge's both come without a program of that name.
    """
    directories = [each for each in map(Path, path.split(os.pathsep)) if each.is_absolute()]
    found = (str(file) for each in directories for file in versions_in(each, ["llvm-symbolizer"]))
    newest = max(filter(shutil.which, found), key=_release, default=None)
    return newest or shutil.which("addr2line", path=os.pathsep.join(map(str, directories)))


def _release(program: str) -> float:
    """Return a symbolizer's LLVM version. One without any is the user's choice, and ranks first."""
    versions = _RELEASE.findall(os.path.realpath(program))
    return int(versions[-1]) if versions else math.inf
