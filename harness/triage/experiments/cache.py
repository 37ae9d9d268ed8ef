"""Caches the result of each experiment in the run directory, so that none is run twice."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import TypeVar

import msgspec

_T = TypeVar("_T")


class _CachedExperiment(msgspec.Struct):
    """One line of the cache file."""

    circumstances: str
    key: str
    what: str
    outcome: msgspec.Raw


class ExperimentCache:
    """The results of experiments, which let an interrupted triage continue where it stopped."""

    def __init__(self, file: Path, circumstances: str, say: Callable[[str], None]) -> None:
        """Load the results in `file`, except those saved under other `circumstances`."""
        self._file, self._circumstances, self.say = file, circumstances, say
        self._outcomes: dict[str, bytes] = {}
        self._shown: set[str] = set()
        self._appending = Lock()
        self._locks: dict[str, Lock] = {}
        file.parent.mkdir(exist_ok=True)
        for line in file.read_bytes().splitlines() if file.exists() else ():
            with suppress(ValueError):  # The last line may have been cut short.
                entry = msgspec.json.decode(line, type=_CachedExperiment)
                if entry.circumstances == circumstances:
                    self._outcomes[entry.key] = bytes(entry.outcome)

    def get_or_compute(
        self,
        key: str,
        what: str,
        kind: type[_T],
        compute: Callable[[], _T],
        persist: Callable[[_T], bool],
    ) -> _T:
        """Return the cached result for a key, or else announce `what`, compute it and cache it.

        A result for which `persist` is false is kept only until this triage ends.
        """
        with self._locks.setdefault(key, Lock()):
            if (outcome := self.latest(key, kind)) is None:
                self.show_once(what)
                outcome = compute()
                self.write(key, what, outcome, persist=persist(outcome))
            return outcome

    def show_once(self, what: str) -> None:
        """Show a line of progress, unless it has been shown already."""
        if what not in self._shown:
            self._shown.add(what)
            self.say(what)

    def latest(self, key: str, kind: type[_T]) -> _T | None:
        """Return the most recent result for a key, or None if there is none of this type."""
        with suppress(KeyError, ValueError):
            return msgspec.json.decode(self._outcomes[key], type=kind)
        return None

    def write(self, key: str, what: str, outcome: object, *, persist: bool) -> None:
        """Cache a result. If `persist` is true, also append it to the file."""
        self._outcomes[key] = encoded = msgspec.json.encode(outcome)
        if persist:
            entry = _CachedExperiment(self._circumstances, key, what, msgspec.Raw(encoded))
            with self._appending, self._file.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode(entry))
