"""GoogleTest's JSON file, which holds a listing or the results of a process that finished."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from harness.model.results import Attempt, Verdict

_E = TypeVar("_E")


class _Listed(msgspec.Struct, gc=False):
    name: str


class _Failure(msgspec.Struct):
    failure: str


class _Result(msgspec.Struct, gc=False):
    name: str
    status: str = ""
    result: str = ""
    timestamp: str = ""
    time: str = "0s"
    failures: tuple[_Failure, ...] = ()


class _Suite(msgspec.Struct, Generic[_E]):
    name: str
    testsuite: list[_E]


class _Report(msgspec.Struct, Generic[_E]):
    testsuites: list[_Suite[_E]]


def names(path: Path) -> list[str] | None:
    if (report := _read(path, _Report[_Listed])) is None:
        return None
    return [_text(f"{s.name}.{case.name}") for s in report.testsuites for case in s.testsuite]


def results(path: Path) -> dict[str, Attempt] | None:
    if (report := _read(path, _Report[_Result])) is None:
        return None
    found: dict[str, Attempt] = {}
    for suite in report.testsuites:
        # A failure outside any case appears as a case with no name.
        for case in (case for case in suite.testsuite if case.name and case.status == "RUN"):
            name = _text(f"{suite.name}.{case.name}")
            if case.failures or name not in found:
                found[name] = _attempt(case)
    return found


def _attempt(case: _Result) -> Attempt:
    seconds = float(case.time.rstrip("s"))
    if case.failures:
        message = _text("\n".join(entry.failure for entry in case.failures)).strip()
        return Attempt(verdict=Verdict.FAILED, seconds=seconds, message=message)
    # When a global environment skips, every case is reported as completed, but never started.
    skipped = case.result == "SKIPPED" or case.timestamp.startswith(("1969-12-31", "1970-01-01"))
    return Attempt(verdict=Verdict.SKIPPED if skipped else Verdict.PASSED, seconds=seconds)


def _read(path: Path, shape: type[_Report[_E]]) -> _Report[_E] | None:
    with suppress(OSError, ValueError):
        data = path.read_bytes()
        # Bytes above 127 are escaped one by one where `char` is signed, and raw where it is not.
        data = data if data.isascii() else data.decode("latin-1").encode()
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(data, type=shape)
        # Before 1.13, a comma is missing in front of a failure of the environment.
        return msgspec.json.decode(re.sub(rb"\n    \}\s*\{", b"},{", data), type=shape)
    return None


def _text(escaped: str) -> str:
    if escaped.isascii():
        return escaped
    return escaped.encode("latin-1", "replace").decode(errors="replace")
