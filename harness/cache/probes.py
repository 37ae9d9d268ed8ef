"""Caches what programs, such as compilers and git, say about themselves and their settings."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.cache import layout
from harness.cache.small_files import read_cached, write_cached
from harness.system import git
from harness.system.files import replacing, version_of
from harness.system.process import CommandResult

_FLAG_VARIABLES = ("NVCC_", "CCC_", "GCC_")


def cached_output(
    command: Sequence[str | Path], about: Sequence[Path], ask: Callable[[], CommandResult]
) -> CommandResult:
    """Return the command's cached output, or call `ask` and cache its output if it succeeds.

    The output is reused until a file in `about` changes, or an environment variable through which
    compilers take flags.
    """
    stamps = [[path, version_of(path)] for path in about if path.exists()]
    settings = {name: os.environ[name] for name in os.environ if name.startswith(_FLAG_VARIABLES)}
    memo = layout.probe([command, stamps, settings])
    if (output := read_cached(memo)) is not None:
        return CommandResult(code=0, output=output.decode())
    answer = ask()
    if answer.ok:
        write_cached(memo, answer.output.encode())
    return answer


def git_config_to_copy(checkout: Path, config: Path) -> Path:
    """Return the checkout's config file, or one that names no program if git distrusts its owner.

    Git would trust a copy of the original, since the copy belongs to this user.
    """
    if (lines := git.harmless_config(checkout)) is None:
        return config
    file, content = layout.probe(["git", lines]), "".join(lines).encode()
    if not (file.exists() and file.read_bytes() == content):
        with replacing(file) as draft:
            draft.touch(0o600)  # A remote's address may hold a token.
            draft.write_bytes(content)
    return file
