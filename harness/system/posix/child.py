"""Starts a child process as the leader of a process group, so that the group can end with it."""

import errno
import fcntl
import os
import select
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Thread

import psutil

from harness.system.posix import orphans, reaper

assert sys.platform != "win32"

LONGEST_COMMAND = 100_000
"""This leaves a margin below the 128 KiB that Linux allows for one argument."""
CHUNK = 256 * 1024
_GRACE_SECONDS = 2.0
_UNSTARTABLE = {errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR, errno.E2BIG}
if sys.platform == "darwin":
    _UNSTARTABLE |= {errno.EBADARCH, errno.EBADEXEC, errno.EBADMACHO}


def is_unstartable(error: OSError) -> bool:
    """Tell whether a failure to start is the program's own fault, and not the host's."""
    return error.errno in _UNSTARTABLE


def command_line(command: Sequence[str]) -> str:
    """Quote a command as the user would type it on this system."""
    return shlex.join(command)


class ChildProcess:
    """A running child process, with its standard output and error in one pipe."""

    def __init__(
        self,
        command: Sequence[str | Path],
        cwd: Path | None,
        env: Mapping[str, str] | None,
        mark: orphans.ProcessTag | None,
    ) -> None:
        reaper.start()
        tag = mark or orphans.DEFAULT_TAG
        env = {**(os.environ if env is None else env), **tag.variables}
        with orphans.tagging_children(tag):
            self._process = _start(command, cwd, env)
        self._mark = mark
        self._held = ExitStack()
        self._held.enter_context(self._process)
        assert self._process.stdout
        self._pipe = self._process.stdout.fileno()
        self._is_open = True
        os.set_blocking(self._pipe, False)
        self._exit, self._output_or_exit = select.poll(), select.poll()
        self._output_or_exit.register(self._pipe, select.POLLIN)
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, CHUNK)
            # Where the system has no such descriptor, an exit is noticed one tick later.
            with suppress(OSError, AttributeError):
                pidfd = os.pidfd_open(self._process.pid)
                self._held.callback(os.close, pidfd)
                self._exit.register(pidfd, select.POLLIN)
                self._output_or_exit.register(pidfd, select.POLLIN)

    def poll(self) -> int | None:
        """Return the exit status, or None if the process is still running."""
        return self._process.poll()

    def wait(self, seconds: float) -> None:
        """Wait until the process exits, for at most this long."""
        self._exit.poll(1000 * seconds)

    def wait_for_output(self, seconds: float) -> bool:
        """Wait for output or an exit. Return False if there is surely nothing to read."""
        if self._is_open:
            return bool(self._output_or_exit.poll(1000 * seconds))
        self.wait(seconds)
        return False

    def read(self) -> bytes:
        """Return all that the pipe holds, without waiting."""
        try:
            chunk = os.read(self._pipe, CHUNK)
        except BlockingIOError:
            return b""
        self._is_open = bool(chunk)
        return chunk

    def may_print(self) -> bool:
        """Tell whether any process may still write to the pipe."""
        return self._is_open

    def end(self) -> None:
        """Kill the process and its descendants, and wait for it."""
        descendants: list[psutil.Process] = []
        if self.poll() is None:
            # ninja gives each job a group of its own, so the group alone is not the whole tree.
            with suppress(psutil.Error):
                descendants = psutil.Process(self._process.pid).children(recursive=True)
            self._signal_group(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_SECONDS)
        self._signal_group(signal.SIGKILL)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        self._process.wait()

    def leave_descendants(self) -> None:
        """Let the descendants of the exited process live on, and discard their output."""
        if self._mark:
            self._mark.adopt(self._process.pid)
        if self._is_open:
            Thread(target=_drain, args=[os.dup(self._pipe)], daemon=True).start()

    def close(self) -> None:
        """Release the pipe and the handles of the process."""
        self._held.close()

    def _signal_group(self, number: signal.Signals) -> None:
        # macOS denies a signal to a group that has only zombies left.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)


def _start(
    command: Sequence[str | Path], cwd: Path | None, env: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        if error.errno == errno.ENOEXEC and _is_text(Path(cwd or "", command[0])):
            return _start(["/bin/sh", *command], cwd, env)  # execvp does so, and hence CTest.
        raise


def _is_text(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return b"\0" not in file.read(256)
    return False


def _drain(pipe: int) -> None:
    """Read and discard a pipe, so that a child that still writes to it is not killed by SIGPIPE."""
    os.set_blocking(pipe, True)
    while os.read(pipe, CHUNK):
        pass
    os.close(pipe)
