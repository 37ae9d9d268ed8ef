"""Turns Ctrl-C and its like into the end of a run."""

import sys
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from threading import Event
from typing import TypeVar

if sys.platform == "win32":
    from harness.system.windows.interrupts import interrupts_to
else:
    from harness.system.posix.interrupts import interrupts_to

_T = TypeVar("_T")
_WAKING_SECONDS = 0.2


@contextmanager
def stopping(stop: Event) -> Iterator[list[int]]:
    """Sets `stop` at each, and yields the list in which they arrive, as SIGINT or SIGTERM."""
    received: list[int] = []

    def hear(number: int) -> None:
        received.append(number)
        stop.set()

    with interrupts_to(hear):
        yield received


def as_completed(futures: Collection[Future[_T]]) -> Iterator[Future[_T]]:
    """For the main thread, which alone runs handlers, and sleeps on if another takes the signal."""
    done: SimpleQueue[Future[_T]] = SimpleQueue()
    for future in futures:
        future.add_done_callback(done.put)
    left = len(futures)
    while left:
        with suppress(Empty):
            yield done.get(timeout=_WAKING_SECONDS)
            left -= 1
