"""Checks the user's commits out in a private clone, and never writes to their repository."""

import os
from pathlib import Path

from harness.model.errors import HostError
from harness.system import process
from harness.system.files import remove_tree
from harness.system.git import UPLOAD_PACK, ask, without_repository_variables


def _git(directory: Path, *arguments: str | Path) -> process.CommandResult:
    command = ["git", "--no-optional-locks", "-c", f"core.hooksPath={os.devnull}", *arguments]
    env = {**without_repository_variables(os.environ), "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"}
    return process.run_process(command, cwd=directory, env=env, keep=2**28)


def commit_of(directory: Path, revision: str) -> str | None:
    """Return the hash of the commit that a revision names, or None if there is no such commit."""
    answer = ask(directory, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    return answer.output.split()[-1] if answer.ok else None


def check_out(checkout: Path, commit: str, clone: Path) -> None:
    """Check a commit out in a clean clone, with those submodules that the user's checkout has."""
    if not (clone / ".git").is_dir() or not _switch(clone, commit).ok:
        remove_tree(clone)
        clone.parent.mkdir(parents=True, exist_ok=True)
        # The checkout may belong to another user. That is safe, because cloning runs no program
        # that the checkout's settings name.
        cloning = "-c", "safe.directory=*", "clone", f"--upload-pack={UPLOAD_PACK}", "--quiet"
        made = _git(clone.parent, *cloning, "--shared", "--no-checkout", "--", checkout, clone)
        if not (done := _switch(clone, commit) if made.ok else made).ok:
            reason = " ".join(done.output.split()[-40:])
            what = f"{commit[:10]} of {checkout}"
            raise HostError(f"cannot check out {what} ({reason}). Fix that, and try again.")
    _git(clone, "clean", "-ffdxq")
    for entry in _git(clone, "ls-tree", "-rz", commit).output.split("\0"):
        fields, _, name = entry.partition("\t")
        if fields.startswith("160000") and (checkout / name / ".git").exists():
            if commit_of(checkout / name, pinned := fields.split()[2]):
                check_out(checkout / name, pinned, clone / name)
            else:
                # The faults of another version of the submodule would be blamed on this commit.
                remove_tree(clone / name)


def _switch(clone: Path, commit: str) -> process.CommandResult:
    return _git(clone, "checkout", "--quiet", "--force", "--detach", commit)
