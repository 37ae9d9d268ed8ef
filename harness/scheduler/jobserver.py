"""The GNU jobserver: one pool of cores for every stage of every cell."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import Event

from harness.model.errors import RunStopped, UsageError
from harness.model.versions import satisfies
from harness.scheduler.wait_clock import waiting
from harness.system import process
from harness.system.jobserver import JobserverTokens
from harness.system.limits import HostLimits
from harness.system.process import POLL_SECONDS

# All tokens must fit in a pipe at once, and the smallest pipe is one page.
MOST_JOBS = 4096
_BYTES_PER_JOB = 750 * 10**6


def job_count(asked: int | None, limits: HostLimits) -> int:
    """Return `-j`, else MAX_JOBS, else the number of usable cores that there is memory for."""
    name, text = ("-j", str(asked)) if asked is not None else ("MAX_JOBS", os.getenv("MAX_JOBS"))
    if not text:
        return max(1, min(limits.cores(), limits.memory().total // _BYTES_PER_JOB))
    if not text.strip().isdecimal() or not 1 <= int(text) <= MOST_JOBS:
        raise UsageError(f"{name} is '{text}'. Give a whole number from 1 to {MOST_JOBS}.")
    return int(text)


class Jobserver(JobserverTokens):
    """A GNU jobserver with one token per core, shared by the harness and every build."""

    def __init__(self, jobs: int, stop: Event) -> None:
        super().__init__(jobs)
        self.jobs = jobs
        self._stop = stop

    @cached_property
    def makeflags(self) -> str:
        """Return MAKEFLAGS for a ninja started inside `hold`, whose token runs its first job."""
        option = f"--jobserver-auth={self.address}"
        make = re.match(r"GNU Make (\d+\.\d+)", process.query_process(["make", "--version"]).output)
        if make and satisfies(make[1], f">={self.FIRST_MAKE}"):
            return f"-j{self.jobs} {option}"
        # An older make aborts on the option. After `--` it sees a harmless variable, while ninja
        # still finds the tokens.
        return f"-- {option}"

    def for_make(self, version: str) -> tuple[list[str], str]:
        """Return the words that go before a make of this version, and its MAKEFLAGS.

        Like a ninja, it is to be started inside `hold`.
        """
        option = f"--jobserver-auth={self.address}"
        if satisfies(version, f">={self.FIRST_MAKE}"):
            return [], f"-j{self.jobs} {option}"
        # An older make takes the tokens from two descriptors, which a shell opens on the pipe. It
        # hands on what follows `--`, where a nested ninja and the launcher find the pipe's name.
        opener = ["/bin/sh", "-c", 'exec "$@" 8<>"$0" 9<>"$0"', self.address.removeprefix("fifo:")]
        return opener, f"-j{self.jobs} --jobserver-auth=8,9 -- {option}"

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Wait for one token, and hold it during the block."""
        with waiting():
            while not self.take(1):
                if self._stop.is_set():
                    raise RunStopped
                self.wait(POLL_SECONDS)
        try:
            yield
        finally:
            self.give(1)
