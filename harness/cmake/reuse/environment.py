"""Treats the environment as an input of builds and tests, and finds what changed in it."""

import marshal
import os
import re
from collections.abc import Mapping

from harness.cache import layout
from harness.cache.small_files import read_cached, write_cached
from harness.system.files import digest

# These differ from one shell or job to the next, and mean nothing to CMake or a compiler.
_VOLATILE = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|WINDOWID|MAX_JOBS|MAKEFLAGS|NOX_CURRENT_SESSION|HOSTNAME"
    r"|(TERM|TMUX|SSH|XDG_SESSION|SLURM|GITHUB_RUN|CI_JOB|CI_PIPELINE).*|PYTEST_CURRENT_TEST"
    r"|WT_SESSION|SESSIONNAME|ITERM_SESSION_ID|SECURITYSESSIONID|XPC_.*"
)


def is_volatile_variable(name: str) -> bool:
    """Say whether a variable differs between shells or jobs without affecting a build."""
    return bool(_VOLATILE.fullmatch(name))


def stable_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without its volatile variables."""
    return {name: value for name, value in env.items() if not is_volatile_variable(name)}


def remember_environment() -> str:
    """Return a digest of this process's environment, for `variables_changed_since`."""
    digests = _digests()
    if not (memo := layout.probe(digests)).exists():
        write_cached(memo, marshal.dumps(digests, 2))
    return memo.name


def variables_changed_since(remembered: str) -> set[str] | None:
    """Return the names of the variables that have changed, or None if that is not known."""
    if digest(now := _digests()) == remembered:
        return set()
    if not (stored := read_cached(layout.CacheArea.PROBES.path / remembered)):
        return None
    return {name for name, _ in marshal.loads(stored).items() ^ now.items()}


def _digests() -> dict[str, str]:
    return {name: digest([name, value]) for name, value in stable_environment(os.environ).items()}
