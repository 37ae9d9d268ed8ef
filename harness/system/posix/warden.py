"""A process that waits for this one to die, and then ends its children and removes its scratch.

Nothing in a process can do that after SIGKILL. The warden reads a pipe whose other end only this
process holds, and so hears of its death whatever the cause. An orderly exit dismisses it.
"""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Lock

from harness.system.posix import files, strays

assert sys.platform != "win32"

# It imports nothing until it is needed, so that it costs a run next to nothing.
_PROGRAM = f"""
import sys
told = sys.stdin.buffer.read()
sys.path[:] = sys.argv[2:]
from {__name__} import clear_up
clear_up(int(sys.argv[1]), told)
"""
_lock = Lock()
_warden: "subprocess.Popen[bytes] | None" = None


def post() -> "subprocess.Popen[bytes]":
    """Starts it, the first time."""
    global _warden
    with _lock:
        if _warden is None:
            search = [Path(__file__).parents[3], *(Path(each).absolute() for each in sys.path)]
            _warden = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _PROGRAM, str(strays.OWNER), *search],
                bufsize=0,
                cwd="/",
                env={name: value for name, value in os.environ.items() if name != strays.VARIABLE},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            strays.shed(_warden.pid)
            atexit.register(_dismiss, _warden, os.getpid())
        return _warden


def remove_at_death(folder: Path) -> None:
    pipe = post().stdin
    assert pipe
    with _lock, suppress(BrokenPipeError):
        pipe.write(os.fsencode(folder.absolute()) + b"\0")


def clear_up(owner: int, told: bytes) -> None:
    strays.sweep_after(owner)
    # What follows the last separator would be half of a path.
    for name in told.split(b"\0")[:-1]:
        with suppress(OSError):
            files.remove_tree(Path(os.fsdecode(name)))


def _dismiss(warden: "subprocess.Popen[bytes]", parent: int) -> None:
    if os.getpid() == parent:
        with warden:
            warden.kill()
