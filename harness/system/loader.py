"""Asks the dynamic loader which shared libraries a program would get."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.system import process

FOUND_LIBRARY = re.compile(r"^\t(?:(\S+) => )?(/.*) \(0x\w+\)$", re.MULTILINE)
"""This matches a library's name, unless a program gives its path, and its file in ldd's output."""
ABSENT_LIBRARY = re.compile(r"^\t(\S+) => not found", re.MULTILINE)
_LDD_BATCH = 100


def run_ldd(programs: Sequence[Path], env: Mapping[str, str]) -> str:
    """Return what ldd prints for the programs, or nothing if the host has no ldd."""
    ldd = shutil.which("ldd") or shutil.which("ldd", path=os.defpath)
    batches = (programs[n : n + _LDD_BATCH] for n in range(0, len(programs), _LDD_BATCH))
    env = {**env, "LC_ALL": "C"}
    answers = (process.run_process([ldd, *batch], env=env, keep=2**28) for batch in batches if ldd)
    return "\n".join(answer.output for answer in answers)
