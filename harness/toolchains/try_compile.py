"""Tiny builds that settle what no table can. One that works is not tried again."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.cache import probes
from harness.system import process
from harness.system.process import CommandResult
from harness.system.tempdirs import scratch_dir

_SECONDS = 120
_ERROR = re.compile(r"^(?!#).*(error|fatal|cannot).*", re.MULTILINE | re.IGNORECASE)


def try_compile(
    command: Sequence[str | Path],
    sources: Mapping[str, str],
    *,
    about: Sequence[Path],
    env: Mapping[str, str],
    versions: str,
) -> CommandResult:
    """Runs in a directory that holds the sources.

    `versions` are for the kept answer's sake: a program may be a wrapper that never changes.
    """

    def ask() -> CommandResult:
        with scratch_dir() as directory:
            for name, text in sources.items():
                (directory / name).write_text(text, "utf-8")
            variables = {**os.environ, **env, "LC_ALL": "C"}
            return process.run_process(command, cwd=directory, env=variables, timeout=_SECONDS)

    return probes.cached_output([*command, *sources.values(), versions], about, ask)


def first_error(outcome: CommandResult) -> str:
    found = _ERROR.search(outcome.output)
    return " ".join(found[0].split())[:300] if found else outcome.ending
