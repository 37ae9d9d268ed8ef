"""How a run is asked to stop."""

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
def interrupts_to(hear: Callable[[int], None]) -> Iterator[None]:
    """It hears SIGINT for Ctrl-C, and SIGTERM for Ctrl-Break or the closing of the console.

    A handler of Python's would not run while the main thread waits for another.
    """
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            done = threading.Event()
            restore.callback(done.set)
            _listeners.append((hear, done))
            restore.callback(_listeners.pop)
            api.SetConsoleCtrlHandler(_HANDLER, True)
            restore.callback(api.SetConsoleCtrlHandler, _HANDLER, False)
        yield


def _handle(event: int) -> bool:
    for hear, done in _listeners[-1:]:
        hear(signal.SIGINT if event == _CTRL_C else signal.SIGTERM)
        if event not in (_CTRL_C, _CTRL_BREAK):
            done.wait()  # The process is ended once this returns.
    return True


# Windows calls it on a thread of its own, perhaps just as a run ends, so it is never freed.
_HANDLER = api.ConsoleHandler(_handle)
