"""Asks git which of the files among the sources it ignores."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.model.errors import HostError
from harness.system import process
from harness.system.git import placeless

# With its folder named, git answers in a checkout that another user owns, as in a container.
# A listing reads no file's content, so it starts no filter that such a checkout may name.
_GIT = ("git", "-c", "core.fsmonitor=false", "-c", "core.quotePath=true")
_LIST = ("ls-files", "--others", "--ignored", "--directory")


def ignored_in(checkouts: Iterable[Path], source: Path) -> Iterator[Path]:
    """Yield the ignored files, and the folders that are ignored whole. Raises HostError."""
    for checkout in checkouts:
        paths = _listed(checkout, checkout, "--exclude-standard")
        # A repository that ignores the project itself does not tell its sources from the rest.
        around = paths & {source / "CMakeLists.txt", source, *source.parents}
        if around:
            paths = {path for path in paths - around if source not in path.parents}
            paths |= _listed(checkout, source, "--exclude-per-directory=.gitignore")
        # A folder of nothing but ignored files is listed too, and so are those files.
        yield from paths - {folder for path in paths for folder in path.parents}


def _listed(checkout: Path, folder: Path, rules: str) -> set[Path]:
    command = [*_GIT, f"--git-dir={checkout / '.git'}", "--work-tree=.", *_LIST, rules]
    answer = process.run(command, cwd=folder, env=placeless(os.environ), keep=2**31)
    if not answer.ok:
        said = " ".join(answer.output.split()[-40:]) or answer.ending
        raise HostError(
            f"git cannot tell which files of {checkout} it ignores ({said}), and they may be "
            "secret. Install git, or mend the checkout."
        )
    return {folder / _unquoted(line) for line in answer.output.splitlines()}


def _unquoted(name: str) -> str:
    """Return a name that git may have written as a string of C, which any bytes survive."""
    if not name.startswith('"'):
        return name
    return os.fsdecode(name[1:-1].encode().decode("unicode_escape").encode("latin-1"))
