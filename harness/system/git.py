"""What git knows of a source folder."""

from collections.abc import Mapping
from pathlib import Path

from harness.model.results import Source
from harness.system import process

_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def placeless(env: Mapping[str, str]) -> dict[str, str]:
    """Without the variables by which a git hook's commands are bound to the user's repository."""
    return {name: value for name, value in env.items() if name not in _PLACES}


def describe(source: Path) -> Source:
    head = process.ask(["git", "rev-parse", "--verify", "HEAD"], cwd=source)
    if not head.ok:
        return Source(path=str(source))
    # Without the option, `status` may rewrite the index of the user's checkout.
    status = process.ask(["git", "--no-optional-locks", "status", "--porcelain", "."], cwd=source)
    dirty = bool(status.output) if status.ok else None
    return Source(path=str(source), commit=head.output.split()[-1], dirty=dirty)
