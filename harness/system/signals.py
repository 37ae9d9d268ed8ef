"""Turns Ctrl-C and termination signals into an orderly end of the run."""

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
    from harness.system.windows.signals import interrupts_to
else:
    from harness.system.posix.signals import interrupts_to

__all__ = ["as_completed", "end_with_parent", "interrupts_to", "stop_on_interrupt"]

_T = TypeVar("_T")
_POLL_SECONDS = 0.2


@contextmanager
def stop_on_interrupt(stop: Event) -> Iterator[list[int]]:
    """Set `stop` at each interrupt. Yield a list that collects them, as SIGINT or SIGTERM."""
    received: list[int] = []

    def on_interrupt(number: int) -> None:
        received.append(number)
        stop.set()

    with interrupts_to(on_interrupt):
        yield received


def end_with_parent() -> None:
    """Send this process SIGTERM when its parent dies.

    nox and tox pass on Ctrl-C, but would leave a run going if they were killed.
    """

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    Thread(target=watch, args=[os.getppid()], daemon=True).start()


def as_completed(futures: Collection[Future[_T]]) -> Iterator[Future[_T]]:
    """Yield futures as they finish, and wake regularly so that signal handlers can run.

    Only the main thread runs handlers, and it sleeps on if another thread receives the signal.
    """
    done: SimpleQueue[Future[_T]] = SimpleQueue()
    for future in futures:
        future.add_done_callback(done.put)
    left = len(futures)
    while left:
        with suppress(Empty):
            yield done.get(timeout=_POLL_SECONDS)
            left -= 1
