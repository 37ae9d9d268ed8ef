"""Keeps how each experiment ended, in the run folder, so that none is made twice."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import TypeVar

import msgspec

_T = TypeVar("_T")


class _Entry(msgspec.Struct):
    circumstances: str
    key: str
    what: str
    outcome: msgspec.Raw


class Notebook:
    def __init__(self, file: Path, circumstances: str, say: Callable[[str], None]) -> None:
        """What was noted in other `circumstances` does not count."""
        self._file, self._circumstances, self._say = file, circumstances, say
        self._outcomes: dict[str, bytes] = {}
        self._told: set[str] = set()
        self._guard = Lock()
        self._locks: defaultdict[str, Lock] = defaultdict(Lock)
        file.parent.mkdir(exist_ok=True)
        for line in file.read_bytes().splitlines() if file.exists() else ():
            with suppress(ValueError):  # The last may have been cut short.
                entry = msgspec.json.decode(line, type=_Entry)
                if entry.circumstances == circumstances:
                    self._outcomes[entry.key] = bytes(entry.outcome)

    def recall(
        self,
        key: str,
        what: str,
        kind: type[_T],
        find_out: Callable[[], _T],
        lasts: Callable[[_T], bool] = lambda _: True,
    ) -> _T:
        """An outcome that does not last is kept only while this triage does."""
        with self._guard:
            lock = self._locks[key]
        with lock:
            if (outcome := self.latest(key, kind)) is None:
                self.tell(what)
                outcome = find_out()
                self.write(key, what, outcome, lasts=lasts(outcome))
            return outcome

    def tell(self, what: str) -> None:
        """Once, however often it is repeated."""
        if what not in self._told:
            self._told.add(what)
            self._say(what)

    def latest(self, key: str, kind: type[_T]) -> _T | None:
        with suppress(KeyError, ValueError):
            return msgspec.json.decode(self._outcomes[key], type=kind)
        return None

    def write(self, key: str, what: str, outcome: object, *, lasts: bool = True) -> None:
        self._outcomes[key] = encoded = msgspec.json.encode(outcome)
        if lasts:
            entry = _Entry(self._circumstances, key, what, msgspec.Raw(encoded))
            with self._guard, self._file.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode(entry))
