"""Lays out a source copy's repositories as the checkout does, with submodules in `.git/modules`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.cmake.workspace.git_copy import GitRepository
from harness.system.git import settings_in


def submodule_dirs(checkout: Path) -> Iterator[Path]:
    """Yield the directory of each submodule of the checkout, whether or not it is initialised."""
    for key, value in settings_in(checkout / ".gitmodules"):
        is_inside = not Path(value).anchor and ".." not in Path(value).parts
        if key.endswith(".path") and value and is_inside and (checkout / value).is_dir():
            yield checkout / value


def copy_repositories(repositories: Iterable[GitRepository], top: Path, copy: Path) -> None:
    """Give the copy of `top`, which has its files already, a repository for each of these.

    A submodule that is not checked out keeps its history too, so that it needs no new download.
    """
    stored: dict[Path, tuple[Path, GitRepository]] = {}
    for each in sorted(repositories, key=lambda repository: repository.checkout):
        work_tree = copy / each.checkout.relative_to(top)
        place = stored.pop(each.directory)[0] if each.directory in stored else work_tree / ".git"
        each.copy_to(work_tree, place)
        stored |= {one.directory: (place / name, one) for name, one in each.modules.items()}
    for place, each in sorted(stored.values(), key=lambda pair: pair[0]):
        each.copy_without_work_tree(place)
