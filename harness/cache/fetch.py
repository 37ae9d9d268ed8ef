"""Fills a directory from an archive or a git commit. It appears only once it is complete."""

import os
from collections.abc import Callable
from pathlib import Path
from threading import Event

from harness.cache import extraction, integrity
from harness.model.errors import HostError
from harness.system import locks, process
from harness.system.files import move, remove_tree
from harness.system.git import UPLOAD_PACK, without_repository_variables

DirectoryFiller = Callable[[Path, Event], Path]
"""A filler works in an empty directory, and returns the subdirectory that is to be kept."""

_TIMEOUT_SECONDS = 60
_PREFIX_PARTS = ("bin", "include", "lib", "lib64", "share")


def is_local(location: str) -> bool:
    """Tell whether the location is a file on this host, so that it needs no network."""
    return location.startswith("file:") or Path(location).is_absolute()


def is_filled(directory: Path) -> bool:
    """Tell whether the directory exists and is undamaged."""
    return directory.exists() and integrity.is_intact(directory)


def fill(directory: Path, filler: DirectoryFiller, stop: Event) -> None:
    """Fill the directory under its lock, unless it is already filled and undamaged."""
    with locks.hold(locks.beside(directory), stop):
        if is_filled(directory):
            return
        scratch = directory.with_name(f".{directory.name}.partial")
        remove_tree(scratch)
        scratch.mkdir()
        try:
            if directory.exists():
                move(directory, scratch / ".damaged")
            move(filler(scratch, stop), directory)
        finally:
            remove_tree(scratch)


def from_archive(location: str, sha256: str, scratch: Path, stop: Event) -> Path:
    """Download, verify and unpack an archive, and return the directory of its content.

    Most archives have a single top-level directory, and then that one is returned.
    """
    from harness.cache.download import download

    archive, content = scratch / "archive", scratch / "content"
    if (found := download(location, archive, stop, timeout=_TIMEOUT_SECONDS)) != sha256:
        raise HostError(
            f"{location} has the SHA-256 {found}, not {sha256}, and was not used. "
            "If the file was meant to change, correct sha256 in the matrix."
        )
    try:
        extraction.unpack(archive, content, stop)
    except extraction.BadArchive as error:
        raise HostError(
            f"cannot unpack {location} ({error}). Give the address of a valid tar or zip file."
        ) from None
    match list(content.iterdir()):
        case [top] if top.is_dir() and not top.is_symlink() and top.name not in _PREFIX_PARTS:
            content = top
    integrity.record_files(content)
    return content


def from_git(location: str, commit: str, scratch: Path, stop: Event) -> Path:
    """Check out a commit with its submodules, and return the directory of the checkout."""
    timeouts = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": str(_TIMEOUT_SECONDS)}
    env = timeouts | without_repository_variables(os.environ) | {"GIT_TERMINAL_PROMPT": "0"}
    clone = scratch / "clone"
    clone.mkdir()

    def git(*arguments: str, needed: bool = True) -> bool:
        outcome = process.run_process(["git", *arguments], cwd=clone, env=env, stop=stop)
        if needed and not outcome.ok:
            cause = outcome.output.strip().partition("\n")[0]
            raise HostError(
                f"could not get {commit} from {location} ({cause}). "
                "Check the address, the commit and the network."
            )
        return outcome.ok

    git("init", "--quiet", *(["--object-format=sha256"] if len(commit) == 64 else []))
    git("remote", "add", "--", "origin", location)
    if os.path.isdir(location.removeprefix("file://")):  # noqa: PTH112 - Path raises on a long URL
        git("config", "remote.origin.uploadpack", UPLOAD_PACK)
    # Not every server gives out a commit by its id.
    if not git("fetch", "--quiet", "--depth=1", "origin", commit, needed=False):
        git("fetch", "--quiet", "--tags", "origin")
    git("checkout", "--quiet", commit)
    git("submodule", "--quiet", "update", "--init", "--recursive")
    integrity.record_files(clone)
    return clone
