"""The one way to start a process. The descendants of a process end with it."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Protocol

from harness.model.errors import RunStopped
from harness.system.exit_codes import crash_name, describe_status
from harness.system.orphans import ProcessTag
from harness.system.verbose import VERBOSE_LOG, is_verbose

if sys.platform == "win32":
    from harness.system.windows import child as native
else:
    from harness.system.posix import child as native

POLL_SECONDS = 0.05
KEPT_BYTES = 64 * 1024
LONGEST_COMMAND = native.LONGEST_COMMAND
"""This many characters of arguments are safe to add to a command."""
command_line = native.command_line
_LONGEST_LINE = 1024 * 1024
_NAP_SECONDS = 0.01
_TERMINATED = (-1, -2, -9, -15)
"""These are the codes of a process that SIGHUP, SIGINT, SIGKILL or SIGTERM ended."""
_WAIT_FOR_STOP_SECONDS = 0.25


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    """The exit status and the output of a process that the harness ran."""

    code: int | None
    """This is the exit status, the negative number of a fatal signal, or None if it never started.
    """
    output: str
    """This has standard output and error together. The middle is cut if they were long."""
    seconds: float = 0.0
    timed_out: bool = False
    is_cut: bool = False

    @property
    def ok(self) -> bool:
        """Say whether the process exited with status 0 within its time."""
        return self.code == 0 and not self.timed_out

    @property
    def signalled(self) -> bool:
        """Say whether the process crashed: by a signal, or on Windows by an exception."""
        return self.code is not None and bool(crash_name(self.code, self.output))

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2]

    @property
    def ending(self) -> str:
        """Describe how the process ended, in a few words."""
        if self.code is None:
            return self.output
        if self.timed_out:
            return f"no result after {self.seconds:.0f} s"
        return crash_name(self.code, self.output) or describe_status(self.code)


class ProcessWatcher(Protocol):
    """An observer that sees a process's output as it comes, and can end the process as overdue."""

    def printed(self, chunk: bytes) -> None:
        """Take the next piece of the process's output."""

    def is_overdue(self) -> bool:
        """Say whether to end the process as timed out. This is called many times a second."""


def run_process(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    stop: Event | None = None,
    on_line: Callable[[str], None] | None = None,
    keep: int = KEPT_BYTES,
    watch: ProcessWatcher | None = None,
    keep_children: bool = False,
    wait_for_eof: bool = False,
    mark: ProcessTag | None = None,
) -> CommandResult:
    """Run a command, never through a shell. Raise RunStopped once `stop` is set.

    With `keep_children`, a process that exits by itself may leave children running. With
    `wait_for_eof`, it has not ended while one of its children may still print.
    """
    _raise_if_set(stop)
    if is_verbose():
        words = [*map(str, command)]
        place = Path(cwd or os.curdir).absolute()
        VERBOSE_LOG.debug("in %s: $ %s", place, command_line(words), extra={"command": words})
    started = time.monotonic()
    try:
        child = native.ChildProcess(command, cwd, env, mark)
    except OSError as error:
        if not native.is_unstartable(error):
            raise
        return CommandResult(code=None, output=f"cannot start: {error.strerror}: {error.filename}")
    with closing(child):
        output = _OutputCollector(keep, on_line, watch)
        try:
            in_time = output.follow(child, timeout, stop, wait_for_eof)
            seconds = time.monotonic() - started
        finally:
            if not (keep_children := keep_children and child.poll() is not None):
                child.end()
        # One read empties a pipe. Waiting for its end would wait for a daemon that holds it.
        output.add(child.read())
        if keep_children:
            child.leave_descendants()
        code = child.poll()
    text, cut = output.finish(), output.buffer.cut > 0
    return CommandResult(code=code, output=text, seconds=seconds, timed_out=not in_time, is_cut=cut)


def query_process(command: Sequence[str | Path], *, cwd: Path | None = None) -> CommandResult:
    """Run a quick command in the C locale, and keep its whole output for parsing."""
    env = {**os.environ, "LC_ALL": "C"}
    return run_process(command, cwd=cwd, env=env, timeout=60, keep=16 * _LONGEST_LINE)


class HeadTailBuffer:
    """A buffer that keeps only the head and the tail of output that may be too long."""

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

    @property
    def cut(self) -> int:
        """Return the number of bytes that were dropped from the middle."""
        return self._size - len(self._head) - len(self._tail)

    def content(self) -> bytes:
        """Return the head and the tail, with a line between them if anything was dropped."""
        gap = f"\n[{self.cut} bytes cut]\n".encode() if self.cut else b""
        return b"".join([self._head, gap, self._tail])


class LineSplitter:
    """A splitter that turns chunks of output into lines. An endless line comes out in pieces."""

    def __init__(self) -> None:
        self.rest = b""

    def add(self, chunk: bytes) -> list[bytes]:
        """Return the lines that this chunk completes."""
        *lines, self.rest = (self.rest + chunk).split(b"\n")
        if len(self.rest) > _LONGEST_LINE:
            lines.append(self.rest)
            self.rest = b""
        return lines


class _OutputCollector:
    """A reader of a process's output, which keeps its head and tail and passes all of it on."""

    def __init__(
        self, keep: int, on_line: Callable[[str], None] | None, watch: ProcessWatcher | None
    ) -> None:
        self._on_line = on_line
        self._watch = watch
        self.buffer = HeadTailBuffer(keep)
        self._lines = LineSplitter()

    def follow(
        self, child: native.ChildProcess, timeout: float | None, stop: Event | None, to_eof: bool
    ) -> bool:
        """Read the child's output until it exits. Return False if its time ran out first."""
        started = time.monotonic()
        is_overdue = self._watch.is_overdue if self._watch else lambda: False
        while (runs := child.poll() is None) or (to_eof and child.may_print()):
            age = time.monotonic() - started
            _raise_if_set(stop)
            if (timeout and age > timeout) or is_overdue():
                return False
            tick = min(POLL_SECONDS, 0.001 + age / 10)
            if not runs:
                if not self.add(child.read()) and child.may_print():
                    time.sleep(tick)
            elif child.wait_for_output(tick) and self.add(child.read()) < native.CHUNK // 8:
                # Waking for each line of a quick program would cost more than the program does.
                child.wait(min(tick, _NAP_SECONDS))
        if child.poll() in _TERMINATED:
            # Slurm and CI runners signal a whole job, which may reach a child before the harness.
            time.sleep(_WAIT_FOR_STOP_SECONDS)
            _raise_if_set(stop)
            return not is_overdue()
        return True

    def add(self, chunk: bytes) -> int:
        if not chunk:
            return 0
        self.buffer.add(chunk)
        if self._watch:
            self._watch.printed(chunk)
        if self._on_line:
            for line in self._lines.add(chunk):
                self._on_line(_text(line))
        return len(chunk)

    def finish(self) -> str:
        if self._on_line and self._lines.rest:
            self._on_line(_text(self._lines.rest))
        return _text(self.buffer.content())


def _raise_if_set(stop: Event | None) -> None:
    if stop and stop.is_set():
        raise RunStopped


def _text(printed: bytes) -> str:
    if sys.platform == "win32":
        # ninja passes on a compiler's CR LF in text mode, which makes it CR CR LF.
        printed = printed.replace(b"\r\n", b"\n").replace(b"\r\n", b"\n").rstrip(b"\r")
    return printed.decode(errors="replace")
