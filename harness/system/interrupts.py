"""Turns Ctrl-C and its like into the end of a run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

if sys.platform == "win32":
    from harness.system.windows.interrupts import interrupts_to
else:
    from harness.system.posix.interrupts import interrupts_to


@contextmanager
def stopping(stop: Event) -> Iterator[list[int]]:
    """Sets `stop` at each, and yields the list in which they arrive, as SIGINT or SIGTERM."""
    received: list[int] = []

    def hear(number: int) -> None:
        received.append(number)
        stop.set()

    with interrupts_to(hear):
        yield received
