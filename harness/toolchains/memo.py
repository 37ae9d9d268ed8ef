"""Answers that the cells of one planning pass share."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, TypeVar, TypeVarTuple

from harness.toolchains.settings import CellRejected

_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")


class PlanningMemo:
    """It is true only while nothing is installed or removed. Threads may share it."""

    def __init__(self, *, keeps: bool) -> None:
        self._keeps = keeps
        self._answers: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, Lock] = {}

    def once(self, step: Callable[[*_Arguments], _T], *arguments: *_Arguments) -> _T:
        """What the step gave for these arguments the first time, or the refusal that it raised."""
        key = (step, arguments)
        try:
            answer: _T = self._answers[key]
        except KeyError:
            if not self._keeps:
                return step(*arguments)
            answer = self._first(key, lambda: step(*arguments))
        if isinstance(answer, CellRejected):
            raise type(answer)(*answer.args)
        return answer

    def _first(self, key: Hashable, step: Callable[[], object]) -> Any:
        with self._locks.setdefault(key, Lock()):
            if key not in self._answers:
                try:
                    self._answers[key] = step()
                except CellRejected as refusal:
                    self._answers[key] = refusal
            return self._answers[key]
