"""Gives a source copy its own git repository, which only reads the objects of the user's."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.cache import probes
from harness.system import process
from harness.system.files import digest, remove_tree
from harness.system.git import ask, without_repository_variables

_SHARED = ("config", "packed-refs", "shallow", "refs", "reftable", "info")
_OWN = ("HEAD", "index", "logs/HEAD")
# These are appended to the user's settings, and so override them. A copied file has a new inode
# and ctime, which should not make git read it again.
_SETTINGS = """
[core]
    bare = false
    worktree = ..
    fsmonitor = false
    untrackedCache = false
    checkStat = minimal
    trustctime = false
[gc]
    auto = 0
"""


def command_batches(names: list[str]) -> Iterator[list[str]]:
    """Yield the names in batches that each fit on one command line."""
    size = process.LONGEST_COMMAND // max((len(name) + 3 for name in names), default=1)
    return (names[start : start + size] for start in range(0, len(names), size))


def run_git(directory: Path, *arguments: str) -> process.CommandResult:
    """Run git in the directory, without the variables that a git hook may have inherited."""
    env = without_repository_variables(os.environ)
    return process.run_process(["git", *arguments], cwd=directory, env=env, keep=2**31)


def checkout_top(directory: Path) -> Path | None:
    """Return the top of the git checkout that holds the directory, if there is one."""
    return next(filter(GitRepository.dir_of, (directory, *directory.parents)), None)


def git_tracked_under(directory: Path, name: str) -> set[Path]:
    """Return the files that git tracks at or under the name, and their parent directories."""
    if not checkout_top(directory):
        return set()
    listed = ask(directory, "--literal-pathspecs", "ls-files", "-z", "--", name)
    files = [Path(file) for file in listed.output.split("\0") if file and listed.ok]
    return {directory / each for file in files for each in (file, *file.parents[:-1])}


@dataclass(frozen=True, kw_only=True)
class GitRepository:
    """The user's git repository, as far as a source copy needs it."""

    checkout: Path
    objects: Path
    files: dict[str, Path]
    """These are the files that a copy needs, by their names in .git."""
    state: str
    """This is a digest that changes whenever one of those files does."""
    mode: int
    """This has the permissions of the git directory."""

    @staticmethod
    def dir_of(checkout: Path) -> Path | None:
        """Return a checkout's git directory. In a submodule or a work tree, a file names it."""
        directory = checkout / ".git"
        with suppress(OSError, ValueError):
            if directory.is_file():
                named = os.fsdecode(directory.read_bytes()).removeprefix("gitdir:")
                directory = checkout / named.strip()
            return directory if (directory / "HEAD").is_file() else None
        return None

    @classmethod
    def at(cls, checkout: Path) -> "GitRepository | None":
        """Return the repository of the checkout, or None if it has none that can be read."""
        if not (own := cls.dir_of(checkout)):
            return None
        with suppress(OSError):
            pointer = own / "commondir"
            common = own / os.fsdecode(pointer.read_bytes()).strip() if pointer.exists() else own
            files = dict(_files(common, _SHARED))
            files |= _files(own, [*_OWN, *(path.name for path in own.glob("sharedindex.*"))])
            if "config" in files:
                files["config"] = probes.git_config_to_copy(checkout, files["config"])
            stamps = {name: _stamp(file) for name, file in files.items()}
            objects = (common / "objects").resolve()
            mode = own.stat().st_mode & common.stat().st_mode
            state = digest([objects, stamps, mode])
            return cls(checkout=checkout, objects=objects, files=files, state=state, mode=mode)
        return None

    def borrow_into(self, directory: Path) -> None:
        """Make the directory a repository with copies of these files, which reads these objects."""
        remove_tree(directory)
        for name in ("objects/info", "refs", "logs", "info"):
            (directory / name).mkdir(parents=True)
        directory.chmod(self.mode | stat.S_IRWXU)
        for name, file in self.files.items():
            with suppress(FileNotFoundError):
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, directory / name)
                (directory / name).chmod(file.stat().st_mode | stat.S_IWUSR)
        alternates = directory / "objects/info/alternates"
        alternates.write_bytes(os.fsencode(f"{self.objects.as_posix()}\n"))

    def copy_to(self, source_copy: Path) -> None:
        """Make a source copy, which has its files already, a checkout of this repository."""
        self.borrow_into(directory := source_copy / ".git")
        with (directory / "config").open("a") as config:
            config.write(_SETTINGS)
        # Files that the copy leaves out must not look deleted, or the commit would look dirty.
        absent = _git(source_copy, "ls-files", "-z", "--deleted").split("\0")
        absent = [name for name in absent if name and os.path.lexists(self.checkout / name)]
        for batch in command_batches(absent):
            _git(source_copy, "update-index", "--skip-worktree", "--", *batch)
        _git(source_copy, "update-index", "-q", "--refresh")


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_mtime_ns, status.st_mode


def _files(directory: Path, names: tuple[str, ...] | list[str]) -> Iterator[tuple[str, Path]]:
    for name in names:
        for path in sorted((directory / name).rglob("*")) or [directory / name]:
            if path.is_file() and path.suffix != ".lock":
                yield path.relative_to(directory).as_posix(), path


def _git(source_copy: Path, *arguments: str) -> str:
    result = run_git(source_copy, "--git-dir=.git", "--literal-pathspecs", *arguments)
    return result.output if result.ok else ""
