import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.system.signals import as_completed, stop_on_interrupt
from support import WINDOWS, needs_posix

# Its main thread waits for another, as a run's does.
RUN = """
import ctypes, os, signal, sys, threading, time
from harness.system.signals import stop_on_interrupt

def work():
    time.sleep(0.2)
    if sys.platform == "win32":
        event = int(sys.argv[1] != "SIGINT")
        if event and hasattr(ctypes.windll.ntdll, "wine_get_version"):
            # Wine's console sends no Ctrl-Break. This is what it would call.
            start = ctypes.windll.kernelbase.CtrlRoutine
            ctypes.windll.kernel32.CreateThread(None, 0, start, ctypes.c_void_p(event), 0, None)
        else:
            ctypes.windll.kernel32.GenerateConsoleCtrlEvent(event, 0)
    else:
        os.kill(os.getpid(), getattr(signal, sys.argv[1]))
    print(stop.wait(20))

if sys.platform == "win32":
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # Ctrl-C may be inherited as off.
else:
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
with stop_on_interrupt(stop := threading.Event()) as received:
    (worker := threading.Thread(target=work)).start()
    worker.join()
print(*map(int, received))
"""


@pytest.mark.parametrize(
    ("sent", "heard"),
    [
        ("SIGINT", signal.SIGINT),
        ("SIGTERM", signal.SIGTERM),
        pytest.param("SIGHUP", signal.SIGTERM, marks=needs_posix("SIGHUP")),
    ],
)
def test_an_interrupt_stops_a_run_that_is_waiting(sent, heard):
    """On Windows these are Ctrl-C and Ctrl-Break, in a console that nothing else shares."""
    own_console = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {}
    command = [sys.executable, "-c", RUN, sent]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, **own_console)
    assert (done.returncode, done.stdout.split()) == (0, ["True", str(int(heard))]), done.stderr


@needs_posix("signals to one thread")
def test_a_signal_that_another_thread_takes_is_heard():
    stop = threading.Event()

    def work():
        time.sleep(0.3)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        return stop.wait(20)

    with stop_on_interrupt(stop), ThreadPoolExecutor(1) as pool:
        assert [each.result() for each in as_completed([pool.submit(work)])] == [True]
