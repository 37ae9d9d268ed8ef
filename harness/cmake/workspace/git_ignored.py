"""Asks git which of the files among the sources it ignores."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from harness.cmake.workspace.git_copy import checkout_top, command_batches, run_git
from harness.model.errors import HostError
from harness.system.files import real

# Given --git-dir, git also answers in a checkout that another user owns, as in a container. That
# is safe, because a listing reads no file's content, and so runs none of the checkout's filters.
_OPTIONS = ("-c", "core.fsmonitor=false", "-c", "core.quotePath=true")
_UNTRACKED = ("ls-files", "--others")
_LIST = (*_UNTRACKED, "--ignored", "--directory")


def git_ignored_under(
    top: Path, source: Path, checkouts: Iterable[Path], links: Mapping[str, Path]
) -> set[str]:
    """Return the ignored files, and the directories that are ignored whole, by path from the top.

    `links` maps each name whose contents were taken from elsewhere to its real path. Git does not
    look behind a link, so it is asked about that path. Raise HostError if git fails.
    """
    names_of = defaultdict(list, {real(top): [""]})
    for name, target in links.items():
        names_of[target].append(name)
    asked: dict[Path, set[str]] = {real(each): {"."} for each in checkouts}
    for target in links.values():
        # Another checkout may be a whole home directory, which takes long to list.
        if checkout := checkout_top(target if target.is_dir() else target.parent):
            first, *_ = target.relative_to(checkout).parts or ["."]
            asked.setdefault(checkout, set()).add(first)
    paths = _ignored_in(asked, real(source))
    behind = {
        Path(name, path.relative_to(place)).as_posix()
        for path in paths
        for place in path.parents
        for name in names_of.get(place, ())
    }
    return behind | {name for name, target in links.items() if _is_within(target, paths)}


def _ignored_in(checkouts: Mapping[Path, Collection[str]], source: Path) -> set[Path]:
    """Return the paths that the checkouts ignore, under the given top-level names of each."""
    ignored: set[Path] = set()
    for checkout, names in checkouts.items():
        only = [] if "." in names else [f":(literal){name}" for name in sorted(names)]
        paths = _listed(checkout, checkout, *_LIST, "--exclude-standard", *only)
        # A directory of nothing but ignored files is listed too, and so are those files.
        paths -= {directory for path in paths for directory in path.parents}
        # If a repository ignores the project itself, only the project's own rules can apply.
        around = paths & {source / "CMakeLists.txt", source, *source.parents}
        if around:
            paths = {path for path in paths - around if source not in path.parents}
            paths |= _listed(checkout, source, *_LIST, "--exclude-per-directory=.gitignore")
            paths -= {directory for path in paths for directory in path.parents}
        for inner in checkouts:
            directory = source if around and inner.is_relative_to(source) else checkout
            if directory in inner.parents and not _is_within(inner, paths):
                ignored.update(_in_inner_checkout(checkout, directory, inner))
        ignored |= paths
    return ignored


def _in_inner_checkout(checkout: Path, directory: Path, inner: Path) -> Iterator[Path]:
    """Yield the files that a clone or a submodule does not track, and the outer checkout ignores.

    A listing of the outer checkout does not look into the inner one.
    """
    untracked = sorted(_listed(inner, inner, *_UNTRACKED, "--exclude-standard"))
    names = [f"./{path.relative_to(directory).as_posix()}" for path in untracked]
    for batch in command_batches(names):
        yield from _listed(checkout, directory, "check-ignore", "--no-index", *batch)


def _is_within(path: Path, paths: set[Path]) -> bool:
    return not paths.isdisjoint((path, *path.parents))


def _listed(checkout: Path, directory: Path, *arguments: str) -> set[Path]:
    """Run a git command that lists files, and return their absolute paths."""
    repository = (f"--git-dir={checkout / '.git'}", "--work-tree=.")
    answer = run_git(directory, *_OPTIONS, *repository, *arguments)
    is_none = arguments[0] == "check-ignore" and answer.code == 1
    if not (answer.ok or is_none):
        error = " ".join(answer.output.split()[-40:]) or answer.ending
        raise HostError(
            f"git cannot tell which files of {checkout} it ignores ({error}), and ignored files "
            "may hold secrets. Install git, or repair the checkout."
        )
    return {directory / _unquoted(line) for line in answer.output.splitlines()}


def _unquoted(name: str) -> str:
    """Decode a name that git may have quoted as a C string, which can hold any bytes."""
    if not name.startswith('"'):
        return name
    return os.fsdecode(name[1:-1].encode().decode("unicode_escape").encode("latin-1"))
