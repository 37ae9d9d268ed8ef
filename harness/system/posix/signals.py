"""Receives the signals that ask a run to stop, on Linux and macOS."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

assert sys.platform != "win32"


@contextmanager
def interrupts_to(handler: Callable[[int], None]) -> Iterator[None]:
    """Call the handler with SIGINT for Ctrl-C, and with SIGTERM for SIGTERM or SIGHUP."""

    def handle(number: int, _frame: object) -> None:
        handler(signal.SIGTERM if number == signal.SIGHUP else number)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
            for number in (signal.SIGINT, signal.SIGTERM, *([] if nohup else [signal.SIGHUP])):
                restore.callback(signal.signal, number, signal.signal(number, handle))
        yield
