"""The one module that starts processes. Each leads a process group, which ends with it."""

import errno
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import psutil

from harness.model.errors import Stopped

POLL_SECONDS = 0.05
KEPT_BYTES = 64 * 1024
_GRACE_SECONDS = 2.0
_CHUNK = 1024 * 1024
# The program's own fault, where any other error is the host's.
_UNSTARTABLE = {errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR, errno.E2BIG}


@dataclass(frozen=True, kw_only=True)
class Outcome:
    code: int | None
    """The exit status, minus the signal that ended it, or None if it could not start."""
    output: str
    """Standard output and error together; the middle is cut if they were long."""
    seconds: float = 0.0
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.code == 0 and not self.timed_out

    @property
    def signalled(self) -> bool:
        return self.code is not None and self.code < 0

    @property
    def ending(self) -> str:
        """How it ended, in a few words."""
        if self.code is None:
            return self.output
        if self.timed_out:
            return f"no result after {self.seconds:.0f} s"
        if self.code >= 0:
            return f"exit status {self.code}"
        try:
            return signal.Signals(-self.code).name
        except ValueError:
            return f"signal {-self.code}"


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    stop: Event | None = None,
    on_line: Callable[[str], None] | None = None,
    keep: int = KEPT_BYTES,
) -> Outcome:
    """Runs `command`, never through a shell. Raises Stopped once `stop` is set."""
    if stop and stop.is_set():
        raise Stopped
    started = time.monotonic()
    try:
        child = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        if error.errno not in _UNSTARTABLE:
            raise
        return Outcome(code=None, output=f"cannot start: {error.strerror}: {error.filename}")
    with child:
        assert child.stdout
        output = _Output(child.stdout.fileno(), keep, on_line)
        try:
            in_time = _follow(child, output, started + timeout if timeout else None, stop)
            seconds = time.monotonic() - started
        finally:
            _end(child)
        text = output.finish()
    return Outcome(code=child.returncode, output=text, seconds=seconds, timed_out=not in_time)


def ask(command: Sequence[str | Path], *, cwd: Path | None = None) -> Outcome:
    """Runs a quick question whose whole answer is to be parsed."""
    env = {**os.environ, "LC_ALL": "C"}
    return run(command, cwd=cwd, env=env, timeout=60, keep=16 * _CHUNK)


class _Output:
    """Reads a pipe, keeping its head and tail and passing on its lines."""

    def __init__(self, fd: int, keep: int, on_line: Callable[[str], None] | None) -> None:
        os.set_blocking(fd, False)
        self.fd = fd
        self.open = True
        self._half = keep // 2
        self._on_line = on_line
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0
        self._partial = b""

    def read(self) -> None:
        try:
            chunk = os.read(self.fd, _CHUNK)
        except BlockingIOError:
            return
        self.open = bool(chunk)
        self._size += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]
        if self._on_line:
            *lines, self._partial = (self._partial + chunk).split(b"\n")
            if len(self._partial) > _CHUNK:
                lines.append(self._partial)
                self._partial = b""
            for line in lines:
                self._on_line(line.decode(errors="replace"))

    def finish(self) -> str:
        # One read empties a pipe. Waiting for its end would wait for a daemon that holds it.
        self.read()
        if self._on_line and self._partial:
            self._on_line(self._partial.decode(errors="replace"))
        cut = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{cut} bytes cut]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode(errors="replace")


def _follow(
    child: subprocess.Popen[bytes], output: _Output, deadline: float | None, stop: Event | None
) -> bool:
    """Reads until the child exits. False means that the deadline came first."""
    with selectors.DefaultSelector() as selector:
        selector.register(output.fd, selectors.EVENT_READ)
        while child.poll() is None:
            if stop and stop.is_set():
                raise Stopped
            if deadline and time.monotonic() > deadline:
                return False
            if not output.open:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(POLL_SECONDS)
            elif selector.select(POLL_SECONDS):
                output.read()
    return True


def _end(child: subprocess.Popen[bytes]) -> None:
    descendants: list[psutil.Process] = []
    if child.poll() is None:
        # ninja gives each job a group of its own, so the group alone is not the whole tree.
        with suppress(psutil.Error):
            descendants = psutil.Process(child.pid).children(recursive=True)
        _signal_group(child, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
    _signal_group(child, signal.SIGKILL)
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()


def _signal_group(child: subprocess.Popen[bytes], number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)
