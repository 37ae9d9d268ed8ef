"""One pool of cores for every stage of every cell."""

import fcntl
import os
import re
import select
import sys
import tempfile
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from threading import Event

from harness.model.errors import Stopped, UsageError
from harness.model.versions import satisfies
from harness.system import process
from harness.system.limits import Limits
from harness.system.process import POLL_SECONDS

# All tokens must fit in a pipe at once, and the smallest pipe is one page.
MOST_JOBS = 4096
_BYTES_PER_JOB = 750 * 10**6


def job_count(asked: int | None, limits: Limits) -> int:
    """`-j`, else MAX_JOBS, else the cores that this process may use and has the memory for."""
    name, text = ("-j", str(asked)) if asked is not None else ("MAX_JOBS", os.getenv("MAX_JOBS"))
    if not text:
        return max(1, min(limits.cores(), limits.memory().total // _BYTES_PER_JOB))
    if not text.strip().isdecimal() or not 1 <= int(text) <= MOST_JOBS:
        raise UsageError(f"{name} is '{text}'. Give a whole number from 1 to {MOST_JOBS}.")
    return int(text)


class Slots:
    """A jobserver: a named pipe with one token per core, which ninja draws on as we do."""

    def __init__(self, jobs: int, stop: Event) -> None:
        self.jobs = jobs
        self._stop = stop
        # MAKEFLAGS is split at spaces, and has no way to quote a path.
        parent = "/tmp" if " " in tempfile.gettempdir() else None
        self._folder = tempfile.TemporaryDirectory(prefix="harness-", dir=parent)
        self._pipe = Path(self._folder.name, "jobs")
        os.mkfifo(self._pipe)
        self._fd = os.open(self._pipe, os.O_RDWR | os.O_NONBLOCK)
        self.give(jobs)

    @cached_property
    def makeflags(self) -> str:
        """For a ninja started inside `hold`, whose token is that ninja's first job."""
        option = f"--jobserver-auth=fifo:{self._pipe}"
        make = re.match(r"GNU Make (\d+\.\d+)", process.ask(["make", "--version"]).output)
        if make and satisfies(make[1], ">=4.4"):
            return f"-j{self.jobs} {option}"
        # An older make aborts on the option. After `--` it sees a harmless variable, while ninja
        # still finds the pipe.
        return f"-- {option}"

    @contextmanager
    def hold(self) -> Iterator[None]:
        waiting = select.poll()
        waiting.register(self._fd, select.POLLIN)
        while not self.take(1):
            if self._stop.is_set():
                raise Stopped
            waiting.poll(POLL_SECONDS * 1000)
        try:
            yield
        finally:
            self.give(1)

    def take(self, most: int) -> int:
        """Takes what is free, without waiting. Returns how many that was."""
        with suppress(BlockingIOError):
            return len(os.read(self._fd, most))
        return 0

    def give(self, count: int) -> None:
        os.write(self._fd, b"+" * count)

    def idle(self) -> int:
        return int.from_bytes(fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)), sys.byteorder)

    def fileno(self) -> int:
        """Readable while a core is free."""
        return self._fd

    def close(self) -> None:
        os.close(self._fd)
        self._folder.cleanup()
