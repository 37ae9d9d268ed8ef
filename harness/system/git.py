"""What git knows of a source folder."""

from pathlib import Path

from harness.model.results import Source
from harness.system import process


def describe(source: Path) -> Source:
    head = process.ask(["git", "rev-parse", "--verify", "HEAD"], cwd=source)
    if not head.ok:
        return Source(path=str(source))
    # Without the option, `status` may rewrite the index of the user's checkout.
    status = process.ask(["git", "--no-optional-locks", "status", "--porcelain", "."], cwd=source)
    dirty = bool(status.output) if status.ok else None
    return Source(path=str(source), commit=head.output.split()[-1], dirty=dirty)
