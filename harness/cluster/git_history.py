"""Prepares a checkout's `.git` for a worker: the history and the index, without credentials.

Stashes and unreferenced objects are left out, since they may hold files that git ignores.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from threading import Event

from harness.cmake import GitRepository
from harness.model.errors import HostError
from harness.results import REDACTED, SecretRedactor
from harness.system import process
from harness.system.git import without_repository_variables

_HISTORY = re.compile(r"refs/(heads|tags|remotes|pull|merge-requests|pipelines|notes|replace)/")
_GIT = ("git", "--git-dir=.git", "--work-tree=.", "-c", f"core.hooksPath={os.devnull}")
# Without a search for new deltas, packing is quick, and the same objects give the same file.
_PACK = ("pack-objects", "-q", "--all", "--indexed-objects", "--missing=allow-any", "--window=0")

GitFiles = Iterator[tuple[str, Path | bytes]]


def history_of(repository: GitRepository, scratch: Path, stop: Event) -> GitFiles:
    """Yield the files of a cleaned copy of `.git`, which is made in `scratch`, by their names.

    Raise HostError if git fails.
    """

    def git(*arguments: str) -> str:
        command = [*_GIT, "-c", "core.fsmonitor=false", *arguments]
        env = {**without_repository_variables(os.environ), "GIT_ALLOW_PROTOCOL": ""}
        answer = process.run_process(command, cwd=scratch, env=env, stop=stop, keep=2**31)
        if not answer.ok:
            output = " ".join(answer.output.split()[-40:]) or answer.ending
            raise HostError(
                f"git cannot pack the history of {repository.checkout} for the workers ({output}). "
                "Install git, or repair the checkout."
            )
        return answer.output

    repository.borrow_into(directory := scratch / ".git")
    for ref in git("for-each-ref", "--format=%(refname)").splitlines():
        if ref.startswith("refs/") and not _HISTORY.match(ref):
            git("update-ref", "--no-deref", "-d", ref)
    (directory / "objects/pack").mkdir()
    git(*_PACK, "--delta-base-offset", ".git/objects/pack/pack")
    (directory / "objects/info/alternates").unlink()
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory).as_posix()
        if name != "index":
            os.utime(path, (0, 0))  # Unchanged sources must give the bundle that a worker has.
        yield name, _member(name, path)


def all_files_of(repository: GitRepository) -> GitFiles:
    """Yield the files of `.git` with every object, for a user who has added the whole checkout."""
    yield from ((name, _member(name, file.resolve())) for name, file in repository.files.items())
    for file in sorted(repository.objects.rglob("*")):
        yield f"objects/{file.relative_to(repository.objects).as_posix()}", file.resolve()


def _member(name: str, file: Path) -> Path | bytes:
    if name != "config":
        return file
    # A submodule's config locates its work tree relative to where its `.git` used to be.
    return _without_credentials(file.read_bytes()) + b"\n[core]\n\tbare = false\n\tworktree = ..\n"


def _without_credentials(config: bytes) -> bytes:
    """Return git's settings without the token that a CI job leaves in a URL or a header."""
    lines = map(SecretRedactor(()).text, os.fsdecode(config).splitlines(keepends=True))
    public = (line.replace(f"{REDACTED}@", "") for line in lines)
    return os.fsencode("".join(each for each in public if REDACTED not in each or each[0] == "["))
