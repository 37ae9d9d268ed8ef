"""Checks the user's commits out in a private clone, and never writes to their repository."""

import os
import shutil
from pathlib import Path

from harness.model.errors import HostError
from harness.system import process
from harness.system.files import remove_tree
from harness.system.git import UPLOAD_PACK, ask, without_repository_variables

# The checkout may belong to another user. That is safe, because neither cloning nor fetching
# runs a program that the checkout's settings name.
_TRUSTING = "-c", "safe.directory=*"


def _git(directory: Path, *arguments: str | Path) -> process.CommandResult:
    command = ["git", "--no-optional-locks", "-c", f"core.hooksPath={os.devnull}", *arguments]
    env = {**without_repository_variables(os.environ), "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"}
    return process.run_process(command, cwd=directory, env=env, keep=2**28)


def commit_of(directory: Path, revision: str) -> str | None:
    """Return the hash of the commit that a revision names, or None if there is no such commit."""
    answer = ask(directory, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    return answer.output.split()[-1] if answer.ok else None


def check_out(checkout: Path, commit: str, clone: Path) -> list[str]:
    """Check a commit out in a clean clone, with those submodules that the user's checkout has.

    Return the paths of those that had to be left out, unless the checkout does without them too.
    """
    if not (clone / ".git").is_dir() or not _switch(checkout, clone, commit).ok:
        remove_tree(clone)
        clone.parent.mkdir(parents=True, exist_ok=True)
        cloning = *_TRUSTING, "clone", f"--upload-pack={UPLOAD_PACK}", "--quiet", "--shared"
        made = _git(clone.parent, *cloning, "--no-checkout", "--", checkout, clone)
        if not (done := _switch(checkout, clone, commit) if made.ok else made).ok:
            raise HostError(_why_not(checkout, commit, done.output))
    _git(clone, "clean", "-ffdxq")
    missing, pinned = [], _submodules(clone, commit)
    today = _submodules(checkout, "HEAD") if pinned else {}
    present = [checkout / name for name in (*pinned, *today) if (checkout / name / ".git").exists()]
    for name, wanted in pinned.items():
        if name in today and checkout / name not in present:
            continue
        # A submodule may have been moved since.
        if holder := next((each for each in present if commit_of(each, wanted)), None):
            missing += [f"{name}/{each}" for each in check_out(holder, wanted, clone / name)]
        else:
            # The faults of another version of the submodule would be blamed on this commit.
            remove_tree(clone / name)
            missing.append(name)
    return missing


def _submodules(repository: Path, commit: str) -> dict[str, str]:
    """Return the commit that each submodule is pinned to, by its path."""
    entries = ask(repository, "ls-tree", "-rz", commit).output.split("\0")
    links = (entry.partition("\t") for entry in entries if entry.startswith("160000"))
    return {name: fields.split()[2] for fields, _, name in links}


def _switch(checkout: Path, clone: Path, commit: str) -> process.CommandResult:
    """Give the clone the objects and tags that the checkout has now, and check the commit out."""
    if (found := ask(checkout, "rev-parse", "--git-common-dir")).ok:
        # git shares no objects with the clone of a shallow repository.
        theirs, ours = checkout / found.output.splitlines()[-1], clone / ".git"
        (ours / "objects/info").mkdir(parents=True, exist_ok=True)
        (ours / "objects/info/alternates").write_bytes(os.fsencode(theirs / "objects") + b"\n")
        (ours / "shallow").unlink(missing_ok=True)
        if (theirs / "shallow").is_file():
            shutil.copyfile(theirs / "shallow", ours / "shallow")
    fetching = "fetch", f"--upload-pack={UPLOAD_PACK}", "--prune", "--no-recurse-submodules"
    _git(clone, *_TRUSTING, *fetching, "--", checkout, "+refs/tags/*:refs/tags/*")
    return _git(clone, "checkout", "--quiet", "--force", "--detach", commit)


def _why_not(checkout: Path, commit: str, output: str) -> str:
    """Return the message for a commit that cannot be checked out."""
    what = f"cannot check out {commit[:10]} of {checkout}"
    if ask(checkout, "config", "--get-regexp", r"^remote\..*\.promisor$").ok:
        fix = f"Run `git diff --stat {commit[:10]}` there, which fetches them"
        return f"{what}, a partial clone that lacks its files. {fix}."
    return f"{what} ({' '.join(output.split()[-40:])}). Fix that, and try again."
