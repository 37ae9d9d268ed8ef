"""Compiles tiny programs to check what no table can answer. A success is cached."""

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
    """Run a compile command in a temporary directory that holds the sources.

    A success is cached until a file in `about` changes. `versions` is part of the key, because the
    program may be a wrapper that stays the same when the compiler behind it changes.
    """

    def ask() -> CommandResult:
        with scratch_dir() as directory:
            for name, text in sources.items():
                (directory / name).write_text(text, "utf-8")
            variables = {**os.environ, **env, "LC_ALL": "C"}
            return process.run_process(command, cwd=directory, env=variables, timeout=_SECONDS)

    return probes.cached_output([*command, *sources.values(), versions], about, ask)


def first_error(result: CommandResult) -> str:
    """Return the first error line of a compiler's output, or else how the process ended."""
    found = _ERROR.search(result.output)
    return " ".join(found[0].split())[:300] if found else result.ending
