"""The reaper: a process that cleans up after the harness, even if that is killed by SIGKILL.

It kills the harness's children and removes its temporary directories. It reads a pipe whose other
end only the harness holds, and so notices any kind of death. An orderly exit stops the reaper.
"""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from threading import Lock

from harness.system.posix import files, orphans

assert sys.platform != "win32"

# The reaper imports nothing until it is needed, so that it costs a run next to nothing.
_PROGRAM = f"""
import sys
paths = sys.stdin.buffer.read()
sys.path[:] = sys.argv[2:]
from {__name__} import clear_up
clear_up(int(sys.argv[1]), paths)
"""
_lock = Lock()
_reaper: "subprocess.Popen[bytes] | None" = None


def start() -> "subprocess.Popen[bytes]":
    """Start the reaper unless it is already running, and return its process."""
    global _reaper
    with _lock:
        if _reaper is None:
            search = [Path(__file__).parents[3], *(Path(each).absolute() for each in sys.path)]
            _reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _PROGRAM, str(orphans.OWNER), *search],
                bufsize=0,
                cwd="/",
                env={name: value for name, value in os.environ.items() if name != orphans.VARIABLE},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            orphans.remove_tag(_reaper.pid)
            atexit.register(_stop, _reaper, os.getpid())
        return _reaper


def remove_at_death(directory: Path) -> None:
    """Ask the reaper to remove the directory if this process is killed."""
    pipe = start().stdin
    assert pipe
    with _lock, suppress(BrokenPipeError):
        pipe.write(os.fsencode(directory.absolute()) + b"\0")


def clear_up(owner: int, paths: bytes) -> None:
    """Kill the dead owner's children, and remove the directories in a NUL-separated list."""
    orphans.kill_orphans_of(owner)
    # What follows the last separator would be half of a path.
    for name in paths.split(b"\0")[:-1]:
        with suppress(OSError):
            files.remove_tree(Path(os.fsdecode(name)))


def _stop(reaper: "subprocess.Popen[bytes]", parent: int) -> None:
    if os.getpid() == parent:
        with reaper:
            reaper.kill()
