"""Questions to programs, whose good answers are kept in the cache."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.system.files import cache_folder, digest, version_of
from harness.system.keeping import keep, recall
from harness.system.process import Outcome

_SETTINGS = ("NVCC_", "CCC_", "GCC_")


def kept(
    command: Sequence[str | Path], about: Sequence[Path], ask: Callable[[], Outcome]
) -> Outcome:
    """Until one of the files changes, or a variable by which compilers take flags."""
    stamps = [[path, version_of(path)] for path in about if path.exists()]
    settings = {name: os.environ[name] for name in os.environ if name.startswith(_SETTINGS)}
    memo = cache_folder() / "probes" / digest([command, stamps, settings])
    if (output := recall(memo)) is not None:
        return Outcome(code=0, output=output.decode())
    answer = ask()
    if answer.ok:
        keep(memo, answer.output.encode())
    return answer
