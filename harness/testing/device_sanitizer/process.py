"""Follows compute-sanitizer while it runs one test process."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from harness.system.process import CommandResult
from harness.testing.device_sanitizer.log import SanitizerLog, read_log
from harness.testing.device_sanitizer.tool import DeviceSanitizer
from harness.testing.process import wrappers

_HEAD_BYTES, _TAIL_BYTES = 2**21, 2**14
_LEFTOVER_SECONDS = 2.0


class SanitizedProcess:
    """One run of the tool, whose log is a file of its own, apart from the test's output."""

    def __init__(self, sanitizer: DeviceSanitizer, scratch: Path) -> None:
        self._sanitizer = sanitizer
        directory = Path(tempfile.mkdtemp(prefix="sanitizer", dir=scratch))
        self._log, self._status = directory / "log", directory / "status"
        self._size, self._has_report = 0, False
        self._ended_at: float | None = None

    def command(self, words: Sequence[str]) -> list[str]:
        """Return the command that runs these words under the tool."""
        log = ["--log-file", str(self._log).replace("%", "%%")]
        return [*self._sanitizer.words(), *log, *wrappers.status_wrapper(self._status), *words]

    def has_report(self) -> bool:
        """Return whether the tool has reported a fault so far."""
        with suppress(OSError):
            if not self._has_report and (size := self._log.stat().st_size) != self._size:
                self._size = size
                whole_lines = self._text().rpartition("\n")[0]
                self._has_report = bool(read_log(whole_lines, self._sanitizer.tool).reports)
        return self._has_report

    def end_leftovers(self) -> None:
        """Kill what the test has left running some time ago, since the tool would wait for it."""
        if self._ended_at is None:
            self._ended_at = time.monotonic() if self._status.exists() else None
        elif time.monotonic() > self._ended_at + _LEFTOVER_SECONDS:
            self._ended_at = None
            self._kill_test()

    def _kill_test(self) -> None:
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get(wrappers.STATUS_VARIABLE) == str(self._status):
                    process.kill()

    def conclude(self, outcome: CommandResult) -> tuple[CommandResult, SanitizerLog]:
        """Return the outcome with the test's own exit status, and what the tool has shown."""
        code = wrappers.recorded_code(self._status)
        if code is None:
            self._kill_test()
        try:
            text = self._text()
        except OSError:
            text = outcome.output
        log = read_log(text, self._sanitizer.tool)
        if outcome.timed_out:
            return outcome, log
        is_complete = code is not None and (log.summary or log.never_attached)
        if not (is_complete or log.reports or log.refusal or log.problem):
            last = outcome.output.strip().partition("\n")[0] or text.strip().rpartition("\n")[2]
            log.problem = f"it ended before the test did, with {outcome.ending}: {last[:300]}"
        return (outcome if code is None else replace(outcome, code=code)), log

    def _text(self) -> str:
        """Return the log, without its middle if it is very long."""
        with self._log.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            file.seek(max(len(head), self._log.stat().st_size - _TAIL_BYTES))
            return (head + file.read(_TAIL_BYTES)).decode(errors="replace")
