"""The one module that starts processes. Each leads a process group, which ends with it."""

import errno
import fcntl
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import Protocol

import psutil

from harness.model.errors import Stopped
from harness.system.strays import Mark, bearing

POLL_SECONDS = 0.05
KEPT_BYTES = 64 * 1024
_GRACE_SECONDS = 2.0
_CHUNK = 256 * 1024
_LONGEST_LINE = 1024 * 1024
_NAP_SECONDS = 0.01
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


class Watch(Protocol):
    """Follows a process more closely than a time limit does."""

    def printed(self, chunk: bytes) -> None: ...

    def is_overdue(self) -> bool:
        """Asked many times a second. True ends the process as timed out."""


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    stop: Event | None = None,
    on_line: Callable[[str], None] | None = None,
    keep: int = KEPT_BYTES,
    watch: Watch | None = None,
    linger: bool = False,
    mark: Mark | None = None,
) -> Outcome:
    """Runs `command`, never through a shell. Raises Stopped once `stop` is set.

    With `linger`, a process that exits by itself may leave children behind.
    """
    if stop and stop.is_set():
        raise Stopped
    started = time.monotonic()
    if mark:
        env = {**(os.environ if env is None else env), **mark.variables}
    try:
        with bearing(mark):
            child = _start(command, cwd, env)
    except OSError as error:
        if error.errno not in _UNSTARTABLE:
            raise
        return Outcome(code=None, output=f"cannot start: {error.strerror}: {error.filename}")
    with child:
        assert child.stdout
        output = _Output(child.stdout.fileno(), keep, on_line, watch)
        try:
            in_time = _follow(child, output, timeout, stop, watch)
            seconds = time.monotonic() - started
        finally:
            if not linger or child.returncode is None:
                _end(child)
        text = output.finish()
        if linger and output.open:
            _discard_the_rest(output.fd)
    return Outcome(code=child.returncode, output=text, seconds=seconds, timed_out=not in_time)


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


def _discard_the_rest(pipe: int) -> None:
    """A child that still holds the pipe would die of writing to it, were nobody reading."""

    def drain(fd: int) -> None:
        os.set_blocking(fd, True)
        while os.read(fd, _CHUNK):
            pass
        os.close(fd)

    Thread(target=drain, args=[os.dup(pipe)], daemon=True).start()


def ask(command: Sequence[str | Path], *, cwd: Path | None = None) -> Outcome:
    """Runs a quick question whose whole answer is to be parsed."""
    env = {**os.environ, "LC_ALL": "C"}
    return run(command, cwd=cwd, env=env, timeout=60, keep=16 * _LONGEST_LINE)


class Ends:
    """The head and the tail of something that may be too long to keep."""

    def __init__(self, keep: int) -> None:
        self._half = keep // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]

    def content(self) -> bytes:
        cut = self._size - len(self._head) - len(self._tail)
        return b"".join([self._head, f"\n[{cut} bytes cut]\n".encode() if cut else b"", self._tail])


class Lines:
    """Makes whole lines of chunks. One that never ends is given out in pieces."""

    def __init__(self) -> None:
        self.rest = b""

    def add(self, chunk: bytes) -> list[bytes]:
        *lines, self.rest = (self.rest + chunk).split(b"\n")
        if len(self.rest) > _LONGEST_LINE:
            lines.append(self.rest)
            self.rest = b""
        return lines


class _Output:
    """Reads a pipe, keeping its head and tail and passing it on."""

    def __init__(
        self, fd: int, keep: int, on_line: Callable[[str], None] | None, watch: Watch | None
    ) -> None:
        os.set_blocking(fd, False)
        with suppress(OSError, AttributeError):
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _CHUNK)
        self.fd = fd
        self.open = True
        self._on_line = on_line
        self._watch = watch
        self._ends = Ends(keep)
        self._lines = Lines()

    def read(self) -> int:
        try:
            chunk = os.read(self.fd, _CHUNK)
        except BlockingIOError:
            return 0
        self.open = bool(chunk)
        self._ends.add(chunk)
        if self._watch:
            self._watch.printed(chunk)
        if self._on_line:
            for line in self._lines.add(chunk):
                self._on_line(line.decode(errors="replace"))
        return len(chunk)

    def finish(self) -> str:
        # One read empties a pipe. Waiting for its end would wait for a daemon that holds it.
        self.read()
        if self._on_line and self._lines.rest:
            self._on_line(self._lines.rest.decode(errors="replace"))
        return self._ends.content().decode(errors="replace")


def _follow(
    child: subprocess.Popen[bytes],
    output: _Output,
    timeout: float | None,
    stop: Event | None,
    watch: Watch | None,
) -> bool:
    """Reads until the child exits. False means that its time ran out first."""
    started = time.monotonic()
    end, anything = select.poll(), select.poll()
    anything.register(output.fd, select.POLLIN)
    with ExitStack() as held:
        # Where the system has no such descriptor, an exit is noticed one tick later.
        with suppress(OSError, AttributeError):
            pidfd = os.pidfd_open(child.pid)
            held.callback(os.close, pidfd)
            end.register(pidfd, select.POLLIN)
            anything.register(pidfd, select.POLLIN)
        while child.poll() is None:
            age = time.monotonic() - started
            if stop and stop.is_set():
                raise Stopped
            if (timeout and age > timeout) or (watch and watch.is_overdue()):
                return False
            tick = 1000 * min(POLL_SECONDS, 0.001 + age / 10)
            if not output.open:
                end.poll(tick)
            elif anything.poll(tick) and output.read() < _CHUNK // 8:
                # Waking for each line of a quick program would cost more than the program does.
                end.poll(min(tick, 1000 * _NAP_SECONDS))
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
