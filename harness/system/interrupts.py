"""Turns Ctrl-C and its like into the end of a run."""

import os
import signal
import sys
import time
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from threading import Event, Thread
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


def end_with_parent() -> None:
    """As by SIGTERM. nox and tox pass on Ctrl-C, but would leave a run going if they are killed."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(_WAKING_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    Thread(target=watch, args=[os.getppid()], daemon=True).start()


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
