"""Splits a process's output into cases at GoogleTest's markers.

A forged marker can only misplace text. It cannot change a verdict.
"""

import re
from collections.abc import Iterable

from harness.model.results import CaseAttempt, Verdict
from harness.system.process import KEPT_BYTES, HeadTailBuffer
from harness.testing.process.monitor import OutputBudget

# A name stops at the next marker, or each of many in one line would read the rest of it.
_RUN = re.compile(rb"\[ RUN      \] (?:\x1b\[m)?+((?:[^\n\[]++|\[(?! RUN      \]))++)\n")
_END = re.compile(rb"(?:\x1b\[0;3\dm)?\[(       OK |  FAILED  |  SKIPPED )\] (?:\x1b\[m)?")
_LONGEST_MARKER = 4096


class GtestOutputSplitter:
    """A reader that splits the output of a GoogleTest process by case, as it arrives."""

    def __init__(self, cases: Iterable[str]) -> None:
        self.latest: str | None = None
        """The output shows this case to have started last."""
        self.is_inside = False
        """If true, the finished output does not show the end of that case."""
        self._awaited = set(cases)
        self._rest = b""
        self._open: HeadTailBuffer | None = None
        self._kept: dict[str, str] = {}
        self._output_budget = OutputBudget()

    def add(self, chunk: bytes) -> None:
        data = self._rest + chunk
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n")
        whole = max(data.rfind(b"\n") + 1, len(data) - _LONGEST_MARKER)
        self._rest = data[whole:]
        start = 0
        for marker in _RUN.finditer(data, 0, whole):
            if (case := marker[1].decode(errors="replace")) in self._awaited:
                self._close(data[start : marker.start()])
                self._awaited.remove(case)
                self.latest, start = case, marker.end()
        self._open = self._open or HeadTailBuffer(KEPT_BYTES)
        self._open.add(data[start:whole])

    def finish(self) -> dict[str, str]:
        """Return the output of each case that printed something."""
        self._close(self._rest)
        return self._kept

    def _close(self, text: bytes) -> None:
        if self._open or len(text) > KEPT_BYTES:
            ends, self._open = self._open or HeadTailBuffer(KEPT_BYTES), None
            ends.add(text)
            text = ends.content()
        self.is_inside = False
        name = (self.latest or "").encode()
        if not name or (text.startswith(b"[       OK ] %s (" % name) and text.count(b"\n") == 1):
            return
        end = _end_of(name, text)
        self.is_inside = not end
        verdict = Verdict.PASSED if end and b"OK" in end[1] else Verdict.FAILED
        output = text[: end.start() if end else None].decode(errors="replace")
        if output := self._output_budget.trim(CaseAttempt(verdict=verdict, output=output)).output:
            self._kept[name.decode()] = output


def _end_of(name: bytes, text: bytes) -> re.Match[bytes] | None:
    """Find the marker that ends a case.

    The summary names a failed case again, but without a time. Under --gtest_print_time=0, no marker
    has a time.
    """
    starts = (name + b" (", name + b",", name + b"\n")
    own = [end for end in _END.finditer(text) if text.startswith(starts, end.end())]
    timed = (end for end in reversed(own) if _is_timed(text, end.end()))
    return next(timed, own[0] if own else None)


def _is_timed(text: bytes, start: int) -> bool:
    return text.endswith(b" ms)", start, max(text.find(b"\n", start), 0))
