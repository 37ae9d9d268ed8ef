"""Asks the dynamic loader which libraries a test's programs would get, without starting them."""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from harness.system import process
from harness.testing.binary import Binary


def loader_report(binary: Binary, programs: Collection[Path], env: Mapping[str, str]) -> str:
    """Return what ldd prints for those of the programs that the binary's command names."""
    ldd = shutil.which("ldd") or shutil.which("ldd", path=os.defpath)
    words = filter(os.path.isabs, (word.rpartition("=")[2] for word in binary.command))
    named = [path for word in words if (path := Path(word).resolve()) in programs]
    if not ldd or not named:
        return ""
    cwd = binary.cwd if binary.cwd.is_dir() else None
    return process.run_process([ldd, *named], cwd=cwd, env={**env, "LC_ALL": "C"}).output
