"""Gives a source copy its own git repository, which only reads the objects of the user's."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.cache import probes
from harness.cmake.workspace.git_settings import settings_for_copy
from harness.system import process
from harness.system.files import digest, relative, remove_tree
from harness.system.git import ask, config_text, without_repository_variables

_SHARED = ("config", "packed-refs", "shallow", "refs", "reftable", "info")
_OWN = ("HEAD", "index", "logs/HEAD")
# Only a source copy gets these. They may hold addresses with credentials, or the user's stashes.
_LOCAL_SHARED = ("description", "logs/refs")
_LOCAL_OWN = ("FETCH_HEAD", "ORIG_HEAD", "info/sparse-checkout")
_WORK_TREE_CONFIG = "config.worktree"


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
    directory: Path
    """This is the real path of the git directory."""
    objects: Path
    files: dict[str, Path]
    """These are the files that a copy needs, by their names in .git."""
    local_files: dict[str, Path]
    """A source copy gets these too, and no other machine does."""
    modules: dict[str, "GitRepository"]
    """These are the repositories of submodules at any depth, by their paths in .git."""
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
        own = cls.dir_of(checkout)
        return cls._read(checkout, own) if own else None

    @classmethod
    def _read(cls, checkout: Path, own: Path) -> "GitRepository | None":
        """Read the git directory `own`, which is its own `checkout` if it has no work tree."""
        with suppress(OSError):
            pointer = own / "commondir"
            common = own / os.fsdecode(pointer.read_bytes()).strip() if pointer.exists() else own
            files = dict(_files(common, _SHARED))
            files |= _files(own, [*_OWN, *(path.name for path in own.glob("sharedindex.*"))])
            local = dict(_files(common, _LOCAL_SHARED)) | dict(_files(own, _LOCAL_OWN))
            # A submodule without a work tree is read only if its superproject is trusted.
            if "config" in files and checkout != own:
                files["config"] = probes.git_config_to_copy(checkout, files["config"])
            if is_trusted := files.get("config") == common / "config":
                local |= _files(own, [_WORK_TREE_CONFIG])
            found = _module_dirs(own / "modules") if is_trusted and checkout != own else ()
            read = {path.relative_to(own).as_posix(): cls._read(path, path) for path in found}
            modules = {name: module for name, module in read.items() if module}
            stamps = {name: _stamp(file) for name, file in (files | local).items()}
            objects = (common / "objects").resolve()
            mode = own.stat().st_mode & common.stat().st_mode
            return cls(
                checkout=checkout,
                directory=own.resolve(),
                objects=objects,
                files=files,
                local_files=local,
                modules=modules,
                state=digest([objects, stamps, mode, [each.state for each in modules.values()]]),
                mode=mode,
            )
        return None

    def borrow_into(self, directory: Path) -> None:
        """Make the directory a repository with copies of these files, which reads these objects."""
        remove_tree(directory)
        for name in ("objects/info", "refs", "logs", "info"):
            (directory / name).mkdir(parents=True)
        directory.chmod(self.mode | stat.S_IRWXU)
        _copy_files(self.files, directory)
        alternates = directory / "objects/info/alternates"
        alternates.write_bytes(os.fsencode(f"{self.objects.as_posix()}\n"))

    def copy_without_work_tree(self, directory: Path) -> None:
        """Make the directory a repository like this one, which names no work tree."""
        self.borrow_into(directory)
        (directory / "hooks").mkdir()  # A project may install its own.
        _copy_files(self.local_files, directory)
        for name, text in self._settings.items():
            (directory / name).write_bytes(text)

    @cached_property
    def _settings(self) -> dict[str, bytes]:
        """Return the text of each settings file of a copy, by its name."""
        checkout = None if self.checkout.resolve() == self.directory else self.checkout
        files, checkouts = self.files | self.local_files, {"config": checkout}
        names = files.keys() & {"config", _WORK_TREE_CONFIG}
        return {name: settings_for_copy(files[name], checkouts.get(name)) for name in names}

    def copy_to(self, source_copy: Path, directory: Path | None = None) -> None:
        """Make a source copy, which has its files already, a checkout of this repository.

        `directory` is the git directory to make, if that is not to be the copy's `.git`.
        """
        remove_tree(dot_git := source_copy / ".git")
        self.copy_without_work_tree(directory := directory or dot_git)
        if directory != dot_git:
            dot_git.write_bytes(os.fsencode(f"gitdir: {relative(directory, source_copy)}\n"))
            (setting,) = config_text([("core.worktree", relative(source_copy, directory))])
            with (directory / "config").open("ab") as config:
                config.write(os.fsencode(setting))
        # Files that the copy leaves out must not look deleted, or the commit would look dirty.
        absent = _git(source_copy, "ls-files", "-z", "--deleted").split("\0")
        absent = [name for name in absent if name and os.path.lexists(self.checkout / name)]
        for batch in command_batches(absent):
            _git(source_copy, "update-index", "--skip-worktree", "--", *batch)
        _git(source_copy, "update-index", "-q", "--refresh")


def _module_dirs(modules: Path) -> Iterator[Path]:
    """Yield the git directories under a `modules` directory. Their names may have slashes."""
    for path in sorted(modules.iterdir()) if modules.is_dir() and not modules.is_symlink() else ():
        is_repository = (path / "HEAD").is_file()
        yield from [path] if is_repository else []
        yield from _module_dirs(path / "modules" if is_repository else path)


def _copy_files(files: dict[str, Path], directory: Path) -> None:
    for name, file in files.items():
        with suppress(FileNotFoundError):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, directory / name)
            (directory / name).chmod(file.stat().st_mode | stat.S_IWUSR)


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_mtime_ns, status.st_mode


def _files(directory: Path, names: tuple[str, ...] | list[str]) -> Iterator[tuple[str, Path]]:
    for name in names:
        for path in sorted((directory / name).rglob("*")) or [directory / name]:
            if path.is_file() and path.suffix != ".lock":
                yield path.relative_to(directory).as_posix(), path


def _git(source_copy: Path, *arguments: str) -> str:
    result = run_git(
        source_copy, "--git-dir=.git", "--work-tree=.", "--literal-pathspecs", *arguments
    )
    return result.output if result.ok else ""
