"""Remembers which tests conflicted in earlier runs. Losing the file costs only time."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from harness.system.files import replacing
from harness.testing.binary import CaseName


class _TestConflictsFile(msgspec.Struct):
    """The contents of the conflicts file."""

    victims: dict[str, set[CaseName]] = {}
    neighbours: set[str] = set()
    in_order: set[str] = set()


class KnownTestConflicts:
    """The tests of a project that are known to fail when they run in parallel.

    All cells share them, since a test may conflict with its own copy in another cell.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._known = self._read()

    def _read(self) -> _TestConflictsFile:
        with suppress(OSError, ValueError):
            return msgspec.json.decode(self._file.read_bytes(), type=_TestConflictsFile)
        return _TestConflictsFile()

    def victims(self, binary: str) -> set[CaseName]:
        """Return the cases that must not run beside a neighbour or another victim.

        None among them stands for all cases of the binary.
        """
        return self._known.victims.get(binary, set())

    def is_neighbour(self, binary: str) -> bool:
        """Return whether the binary has made another test fail by running beside it."""
        return binary in self._known.neighbours

    def runs_in_order(self, binary: str) -> bool:
        """Return whether the binary has to keep its place in CTest's serial order."""
        return binary in self._known.in_order

    def add(
        self,
        *,
        victims: Iterable[tuple[str, CaseName]] = (),
        neighbours: Iterable[str] = (),
        in_order: Iterable[str] = (),
    ) -> None:
        """Avoid these conflicts from now on, and store them with those that other cells found."""
        known = self._known = self._read()
        for binary, case in victims:
            known.victims.setdefault(binary, set()).add(case)
        known.neighbours.update(neighbours)
        known.in_order.update(in_order)
        with suppress(OSError), replacing(self._file) as draft:
            draft.write_bytes(msgspec.json.encode(known))
