"""A child process. It leads a process group, which ends with it."""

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

from harness.system.posix import strays, warden

assert sys.platform != "win32"

LONGEST_COMMAND = 100_000
"""One argument holds 128 KiB."""
CHUNK = 256 * 1024
_GRACE_SECONDS = 2.0
_UNSTARTABLE = {errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR, errno.E2BIG}
if sys.platform == "darwin":
    _UNSTARTABLE |= {errno.EBADARCH, errno.EBADEXEC, errno.EBADMACHO}


def is_unstartable(error: OSError) -> bool:
    """By the program's own fault, where any other error is the host's."""
    return error.errno in _UNSTARTABLE


def command_line(command: Sequence[str]) -> str:
    return shlex.join(command)


class Child:
    def __init__(
        self,
        command: Sequence[str | Path],
        cwd: Path | None,
        env: Mapping[str, str] | None,
        mark: strays.Mark | None,
    ) -> None:
        warden.post()
        borne = mark or strays.PLAIN
        env = {**(os.environ if env is None else env), **borne.variables}
        with strays.bearing(borne):
            self._process = _start(command, cwd, env)
        self._mark = mark
        self._held = ExitStack()
        self._held.enter_context(self._process)
        assert self._process.stdout
        self._pipe = self._process.stdout.fileno()
        self._is_open = True
        os.set_blocking(self._pipe, False)
        self._end, self._anything = select.poll(), select.poll()
        self._anything.register(self._pipe, select.POLLIN)
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, CHUNK)
            # Where the system has no such descriptor, an exit is noticed one tick later.
            with suppress(OSError, AttributeError):
                pidfd = os.pidfd_open(self._process.pid)
                self._held.callback(os.close, pidfd)
                self._end.register(pidfd, select.POLLIN)
                self._anything.register(pidfd, select.POLLIN)

    def poll(self) -> int | None:
        return self._process.poll()

    def wait(self, seconds: float) -> None:
        """Or until it exits."""
        self._end.poll(1000 * seconds)

    def wait_for_output(self, seconds: float) -> bool:
        """Or until it exits. False if there is surely nothing to read."""
        if self._is_open:
            return bool(self._anything.poll(1000 * seconds))
        self.wait(seconds)
        return False

    def read(self) -> bytes:
        """All that the pipe holds, without waiting."""
        try:
            chunk = os.read(self._pipe, CHUNK)
        except BlockingIOError:
            return b""
        self._is_open = bool(chunk)
        return chunk

    def may_print(self) -> bool:
        return self._is_open

    def end(self) -> None:
        """With its descendants."""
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
        if self._mark:
            self._mark.adopt(self._process.pid)
        if self._is_open:
            Thread(target=_drain, args=[os.dup(self._pipe)], daemon=True).start()

    def close(self) -> None:
        self._held.close()

    def _signal_group(self, number: signal.Signals) -> None:
        # macOS denies a signal to a group that has only zombies left.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)


def _start(
    command: Sequence[str | Path], cwd: Path | None, env: Mapping[str, str] | None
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
            return _start(["/bin/sh", *command], cwd, env)  # As execvp, and so CTest, does.
        raise


def _is_text(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return b"\0" not in file.read(256)
    return False


def _drain(pipe: int) -> None:
    """A child that still holds the pipe would die of writing to it, were nobody reading."""
    os.set_blocking(pipe, True)
    while os.read(pipe, CHUNK):
        pass
    os.close(pipe)
