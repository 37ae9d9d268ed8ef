"""Runs a cell's plain tests again as serial CTest does: in order, with one temporary folder.

A test may need what an earlier one leaves behind without saying so, and then fails even alone.
"""

import asyncio
from collections.abc import Awaitable, Callable

from harness.model.results import Attempt

Again = Callable[[float], Awaitable[Attempt | None]]
"""Runs one test in the project's way. It gives up after so many seconds, with None."""


class Replay:
    def __init__(self, seconds: float) -> None:
        self.left_files = False
        """A plain test has left something in its temporary folder, which no other could see."""
        self._seconds = seconds
        self._tests: dict[int, tuple[Again, Callable[[], float]]] = {}
        self._task: asyncio.Task[dict[int, Attempt]] | None = None
        self._answered: set[int] = set()

    def enrol(self, number: int, again: Again, expected: Callable[[], float]) -> None:
        self._tests[number] = again, expected

    async def attempt(self, number: int, *, to_the_end: bool) -> Attempt | None:
        """None if no test comes before this one, or if they take too long."""
        if number not in self._tests or number == min(self._tests):
            return None
        # The later ones may clean up after the earlier.
        numbers = [n for n in sorted(self._tests) if to_the_end or n <= number]
        if not self._task or number in self._answered:  # The second is a later repetition.
            self._task, self._answered = asyncio.create_task(self._run(numbers)), set()
        self._answered.add(number)
        return (await self._task).get(number)

    async def _run(self, numbers: list[int]) -> dict[int, Attempt]:
        attempts: dict[int, Attempt] = {}
        left = self._seconds
        if sum(self._tests[number][1]() for number in numbers) < left:
            for number in numbers:
                if left <= 0 or not (attempt := await self._tests[number][0](left)):
                    break
                attempts[number] = attempt
                left -= attempt.seconds
        return attempts
