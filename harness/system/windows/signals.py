"""Receives the console events that ask a run to stop, on Windows."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from harness.system.windows import api

assert sys.platform == "win32"

_CTRL_C, _CTRL_BREAK = 0, 1
_listeners: list[tuple[Callable[[int], None], threading.Event]] = []


@contextmanager
def interrupts_to(handler: Callable[[int], None]) -> Iterator[None]:
    """Call the handler with SIGINT for Ctrl-C, and SIGTERM for Ctrl-Break or a closed console.

    Python's own signal handlers would not run while the main thread waits for another thread.
    """
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            done = threading.Event()
            restore.callback(done.set)
            _listeners.append((handler, done))
            restore.callback(_listeners.pop)
            api.SetConsoleCtrlHandler(_HANDLER, True)
            restore.callback(api.SetConsoleCtrlHandler, _HANDLER, False)
        yield


def _handle(event: int) -> bool:
    for handler, done in _listeners[-1:]:
        handler(signal.SIGINT if event == _CTRL_C else signal.SIGTERM)
        if event not in (_CTRL_C, _CTRL_BREAK):
            done.wait()  # Windows ends the process once this returns.
    return True


# Windows calls the handler on its own thread, perhaps just as a run ends, so it is never freed.
_HANDLER = api.ConsoleHandler(_handle)
