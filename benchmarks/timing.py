"""Times commands."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Timed:
    seconds: float
    megabytes: float
    """The most that the command, or any one process under it, held."""
    cpu_seconds: float
    """The user and system time of the commands, and of the processes that they waited for."""


def timed(
    *commands: Sequence[str | Path], envs: Sequence[Mapping[str, str]] = ({},), code: int = 0
) -> Timed:
    """Runs the commands side by side. All must exit with `code`."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        children = [
            subprocess.Popen(command, env={**os.environ, **env}, stdout=log, stderr=log)
            for command, env in zip(commands, envs, strict=True)
        ]
        ends = [os.wait4(child.pid, 0) for child in children]
        seconds = time.perf_counter() - started
        if any(os.waitstatus_to_exitcode(status) != code for _, status, _ in ends):
            log.seek(0)
            sys.exit(f"{commands[0]} failed:\n{log.read()[-3000:].decode(errors='replace')}")
    cpu_seconds = sum(usage.ru_utime + usage.ru_stime for _, _, usage in ends)
    return Timed(seconds, max(usage.ru_maxrss for _, _, usage in ends) / 1024, cpu_seconds)


def settle(cores: int) -> None:
    """Keeps this process, and all that it starts, to that many cores."""
    # An installed package has its bytecode, and a checkout may not.
    compileall.compile_dir(ROOT / "harness", quiet=1)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
