"""Asks the user's repository, and checks its commits out elsewhere. It never writes there."""

import os
from pathlib import Path

from harness.model.errors import HostError
from harness.system import process
from harness.system.files import remove_tree
from harness.system.git import UPLOAD_PACK, ask, placeless
from harness.system.process import Outcome


def _git(folder: Path, *arguments: str | Path) -> Outcome:
    command = ["git", "--no-optional-locks", "-c", f"core.hooksPath={os.devnull}", *arguments]
    env = {**placeless(os.environ), "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"}
    return process.run(command, cwd=folder, env=env, keep=2**28)


def commit_of(folder: Path, revision: str) -> str | None:
    answer = ask(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    return answer.output.split()[-1] if answer.ok else None


def check_out(checkout: Path, commit: str, clone: Path) -> None:
    """With those of its submodules that the user has."""
    if not (clone / ".git").is_dir() or not _switch(clone, commit).ok:
        remove_tree(clone)
        clone.parent.mkdir(parents=True, exist_ok=True)
        # The checkout may be another user's. Cloning runs no program that its settings name.
        cloning = "-c", "safe.directory=*", "clone", f"--upload-pack={UPLOAD_PACK}", "--quiet"
        made = _git(clone.parent, *cloning, "--shared", "--no-checkout", "--", checkout, clone)
        if not (done := _switch(clone, commit) if made.ok else made).ok:
            said = " ".join(done.output.split()[-40:])
            raise HostError(f"cannot check out {commit[:10]} of {checkout} ({said}). Mend that.")
    _git(clone, "clean", "-ffdxq")
    for entry in _git(clone, "ls-tree", "-rz", commit).output.split("\0"):
        facts, _, name = entry.partition("\t")
        if facts.startswith("160000") and (checkout / name / ".git").exists():
            if commit_of(checkout / name, pinned := facts.split()[2]):
                check_out(checkout / name, pinned, clone / name)
            else:
                remove_tree(clone / name)  # Another version of it would be blamed on this commit.


def _switch(clone: Path, commit: str) -> Outcome:
    return _git(clone, "checkout", "--quiet", "--force", "--detach", commit)
