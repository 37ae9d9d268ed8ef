"""The conflicts among a project's tests that earlier runs found. Losing them costs only time."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from harness.system.files import replacing
from harness.testing.binary import Case


class _Known(msgspec.Struct):
    victims: dict[str, set[Case]] = {}
    neighbours: set[str] = set()
    in_order: set[str] = set()


class Conflicts:
    """They hold for all cells, since the same test in another cell may be the neighbour."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._known = self._read()

    def _read(self) -> _Known:
        with suppress(OSError, ValueError):
            return msgspec.json.decode(self._file.read_bytes(), type=_Known)
        return _Known()

    def victims(self, binary: str) -> set[Case]:
        """Return the cases that run beside no neighbour or other victim. None is all of them."""
        return self._known.victims.get(binary, set())

    def is_neighbour(self, binary: str) -> bool:
        return binary in self._known.neighbours

    def runs_in_order(self, binary: str) -> bool:
        """Tell whether it starts after all tests before it, and ends before all those after it."""
        return binary in self._known.in_order

    def add(
        self,
        *,
        victims: Iterable[tuple[str, Case]] = (),
        neighbours: Iterable[str] = (),
        in_order: Iterable[str] = (),
    ) -> None:
        """Avoid these from now on. They are stored beside what other cells have found."""
        known = self._known = self._read()
        for binary, case in victims:
            known.victims.setdefault(binary, set()).add(case)
        known.neighbours.update(neighbours)
        known.in_order.update(in_order)
        with suppress(OSError), replacing(self._file) as draft:
            draft.write_bytes(msgspec.json.encode(known))
