"""Reads GoogleTest's list of cases, and its report on the results of a finished process."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from harness.model.results import CaseAttempt, Verdict
from harness.testing.frameworks import numbers
from harness.testing.frameworks.base import LARGEST_REPORT

_E = TypeVar("_E")
# Before 1.13, a comma is missing in front of a failure of the environment.
_UNSEPARATED = re.compile(rb"\n    \}\s*\{")
# In the program's locale, a count or a line may come as 1,234.
_GROUPED = re.compile(rb'(?m)(?<=": )(\d{1,3})(?:[^\d\n"]{1,6}\d{1,4})+(?=,?\r?$)')
_SUITE = re.compile(r"(\S.*?)\.(?:  # TypeParam = .*)?")
_CASE = re.compile(r"  (\S.*?)(?:  # GetParam\(\) = .*)?")


class _GtestListedCase(msgspec.Struct, gc=False):
    """One case in GoogleTest's JSON listing."""

    name: str


class _GtestFailure(msgspec.Struct):
    """One failed assertion in GoogleTest's JSON report."""

    failure: str


class _GtestCaseResult(msgspec.Struct, gc=False):
    """The result of one case in GoogleTest's JSON report."""

    name: str
    status: str = ""
    result: str = ""
    timestamp: str = ""
    time: str = "0s"
    failures: tuple[_GtestFailure, ...] | str = ()
    """This is text if the case has recorded a property of the same name."""


class _GtestSuite(msgspec.Struct, Generic[_E]):
    """One suite in GoogleTest's JSON file."""

    name: str
    testsuite: list[_E]


class _GtestReport(msgspec.Struct, Generic[_E]):
    """The top level of GoogleTest's JSON file."""

    testsuites: list[_GtestSuite[_E]]


def names(path: Path) -> list[tuple[str, bool]] | None:
    """Return each listed case with whether it is disabled, or None if the file is unreadable."""
    if (report := _read(path, _GtestReport[_GtestListedCase])) is None:
        return None
    return [
        (_text(f"{suite.name}.{case.name}"), is_off or is_disabled(case.name))
        for suite in report.testsuites
        for is_off in [is_disabled(suite.name)]
        for case in suite.testsuite
    ]


def is_disabled(name: str) -> bool:
    """Return whether the name of a suite or of a case disables it."""
    return "/DISABLED_" in f"/{name}"


def results(path: Path) -> dict[str, CaseAttempt] | None:
    """Return the result of each case that ran, or None if the file is unreadable."""
    if (report := _read(path, _GtestReport[_GtestCaseResult])) is None:
        return None
    found: dict[str, CaseAttempt] = {}
    for suite in report.testsuites:
        # A failure outside any case appears as a case with no name.
        for case in (case for case in suite.testsuite if case.name and case.status == "RUN"):
            name = _text(f"{suite.name}.{case.name}")
            attempt = _attempt(case)
            if attempt.verdict is Verdict.FAILED or name not in found:
                found[name] = attempt
    return found


def _attempt(case: _GtestCaseResult) -> CaseAttempt:
    seconds = numbers.seconds(case.time)
    if case.failures and not isinstance(case.failures, str):
        message = _text("\n".join(entry.failure for entry in case.failures)).strip()
        return CaseAttempt(verdict=Verdict.FAILED, seconds=seconds, message=message)
    # When a global environment skips, every case is reported as completed, but never started.
    skipped = case.result == "SKIPPED" or case.timestamp.startswith(("1969-12-31", "1970-01-01"))
    return CaseAttempt(verdict=Verdict.SKIPPED if skipped else Verdict.PASSED, seconds=seconds)


def _read(path: Path, shape: type[_GtestReport[_E]]) -> _GtestReport[_E] | None:
    with suppress(OSError, ValueError, RecursionError):
        if path.stat().st_size > LARGEST_REPORT:
            return None
        data = path.read_bytes()
        # Bytes above 127 are escaped one by one where `char` is signed, and raw where it is not.
        data = data if data.isascii() else data.decode("latin-1").encode()
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(data, type=shape)
        mended = _GROUPED.sub(rb"\1", _UNSEPARATED.sub(b"},{", data))
        return msgspec.json.decode(mended, type=shape)
    return None


def _text(escaped: str) -> str:
    if escaped.isascii():
        return escaped
    return escaped.encode("latin-1", "replace").decode(errors="replace")


def printed_names(printed: str, noise: str) -> list[tuple[str, bool]]:
    """Return each case of a list that the binary printed, with whether it is disabled.

    `noise` is what the binary prints when it lists no case, such as a banner that looks like one.
    """
    ignored, suite, found = set(noise.splitlines()), "", []
    for line in printed.splitlines():
        if line in ignored:
            continue
        if suite and (case := _CASE.fullmatch(line)):
            found.append((f"{suite}.{case[1]}", is_disabled(suite) or is_disabled(case[1])))
        else:
            suite = heading[1] if (heading := _SUITE.fullmatch(line)) else ""
    return found
