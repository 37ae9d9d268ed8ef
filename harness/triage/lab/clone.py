"""Asks the user's repository, and checks its commits out elsewhere. It never writes there."""

import os
from pathlib import Path

from harness.model.errors import HostError
from harness.system import process
from harness.system.files import remove_tree
from harness.system.git import placeless
from harness.system.process import Outcome


def git(folder: Path, *arguments: str | Path) -> Outcome:
    command = ["git", "--no-optional-locks", "-c", f"core.hooksPath={os.devnull}", *arguments]
    env = {**placeless(os.environ), "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"}
    return process.run(command, cwd=folder, env=env, keep=2**28)


def commit_of(folder: Path, revision: str) -> str | None:
    answer = git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    return answer.output.split()[-1] if answer.ok else None


def check_out(checkout: Path, commit: str, clone: Path) -> None:
    """With those of its submodules that the user has."""
    if not (clone / ".git").is_dir() or not _switch(clone, commit).ok:
        remove_tree(clone)
        clone.parent.mkdir(parents=True, exist_ok=True)
        made = git(
            clone.parent, "clone", "--quiet", "--shared", "--no-checkout", "--", checkout, clone
        )
        if not (done := _switch(clone, commit) if made.ok else made).ok:
            said = " ".join(done.output.split()[-40:])
            raise HostError(f"cannot check out {commit[:10]} of {checkout} ({said}). Mend that.")
    git(clone, "clean", "-ffdxq")
    for entry in git(clone, "ls-tree", "-rz", commit).output.split("\0"):
        facts, _, name = entry.partition("\t")
        if facts.startswith("160000") and (checkout / name / ".git").exists():
            if commit_of(checkout / name, pinned := facts.split()[2]):
                check_out(checkout / name, pinned, clone / name)
            else:
                remove_tree(clone / name)  # Another version of it would be blamed on this commit.


def _switch(clone: Path, commit: str) -> Outcome:
    return git(clone, "checkout", "--quiet", "--force", "--detach", commit)
