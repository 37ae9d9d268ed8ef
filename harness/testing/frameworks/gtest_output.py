"""Cuts a process's output into cases at GoogleTest's markers. A forged one misplaces text only."""

import re
from collections.abc import Iterable

from harness.system.process import KEPT_BYTES, Ends

_RUN = re.compile(rb"\[ RUN      \] (?:\x1b\[m)?([^\n]{1,2000})\n")
_END = re.compile(rb"(?:\x1b\[0;3\dm)?\[(       OK |  FAILED  |  SKIPPED )\] ([^\n]*) \(\d+ ms\)\n")
_LONGEST_MARKER = 4096
_KEPT_OF_A_PASS = 4096
_KEPT_OF_ALL = 32 * 1024 * 1024


class Sections:
    def __init__(self, cases: Iterable[str]) -> None:
        self.latest: str | None = None
        """The case that the output shows to have started last."""
        self.is_inside = False
        """Whether the output, once finished, shows no end of that case."""
        self._awaited = set(cases)
        self._rest = b""
        self._open: Ends | None = None
        self._kept: dict[str, str] = {}
        self._room = _KEPT_OF_ALL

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
        self._open = self._open or Ends(KEPT_BYTES)
        self._open.add(data[start:whole])

    def finish(self) -> dict[str, str]:
        self._close(self._rest)
        return self._kept

    def _close(self, text: bytes) -> None:
        if self._open or len(text) > KEPT_BYTES:
            ends, self._open = self._open or Ends(KEPT_BYTES), None
            ends.add(text)
            text = ends.content()
        self.is_inside = False
        if not self.latest or (text.startswith(b"[       OK ]") and text.count(b"\n") == 1):
            return
        name = self.latest.encode()
        own = [end for end in _END.finditer(text) if name in end[2]]
        self.is_inside = not own
        passed = own and b"OK" in own[-1][1]
        kept = Ends(_KEPT_OF_A_PASS if passed or self._room < 0 else KEPT_BYTES)
        kept.add(text[: own[-1].start()] if own else text)
        if (text := kept.content()) and not (passed and self._room < 0):
            self._room -= len(text)
            self._kept[self.latest] = text.decode(errors="replace")
