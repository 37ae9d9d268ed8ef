"""Fills a folder from an archive or a git commit. The folder appears only once it is complete."""

import hashlib
import os
from base64 import b64encode
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Event, Thread
from typing import IO, TYPE_CHECKING
from urllib.parse import unquote_to_bytes, urlsplit

from harness.model.errors import HostError, Stopped
from harness.system import extraction, inventory, locks, process
from harness.system.files import move, remove_tree
from harness.system.git import UPLOAD_PACK, placeless

if TYPE_CHECKING:
    from urllib.request import Request

Filler = Callable[[Path, Event], Path]
"""Works in an empty folder, and returns the one within it that is to be kept."""

_CHUNK = 1024 * 1024
_SILENCE_SECONDS = 60
_PARTS_OF_A_PREFIX = ("bin", "include", "lib", "lib64", "share")


def is_local(location: str) -> bool:
    return location.startswith("file:") or Path(location).is_absolute()


def is_filled(folder: Path) -> bool:
    return folder.exists() and inventory.is_intact(folder)


def fill(folder: Path, filler: Filler, stop: Event) -> None:
    with locks.hold(locks.beside(folder), stop):
        if is_filled(folder):
            return
        scratch = folder.with_name(f".{folder.name}.partial")
        remove_tree(scratch)
        scratch.mkdir()
        try:
            if folder.exists():
                move(folder, scratch / ".damaged")
            move(filler(scratch, stop), folder)
        finally:
            remove_tree(scratch)


def from_archive(location: str, sha256: str, scratch: Path, stop: Event) -> Path:
    """Without the one top folder that most archives have."""
    archive, content = scratch / "archive", scratch / "content"
    if (found := _download(location, archive, stop)) != sha256:
        raise HostError(
            f"{location} has the SHA-256 {found}, not {sha256}, and was not used. "
            "If the file was meant to change, correct sha256."
        )
    try:
        extraction.unpack(archive, content, stop)
    except extraction.BadArchive as error:
        raise HostError(f"cannot unpack {location} ({error}). Give a sound tar or zip.") from None
    match list(content.iterdir()):
        case [top] if top.is_dir() and not top.is_symlink() and top.name not in _PARTS_OF_A_PREFIX:
            content = top
    inventory.take(content)
    return content


def from_git(location: str, commit: str, scratch: Path, stop: Event) -> Path:
    patience = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": str(_SILENCE_SECONDS)}
    env = patience | placeless(os.environ) | {"GIT_TERMINAL_PROMPT": "0"}
    clone = scratch / "clone"
    clone.mkdir()

    def git(*arguments: str, needed: bool = True) -> bool:
        outcome = process.run(["git", *arguments], cwd=clone, env=env, stop=stop)
        if needed and not outcome.ok:
            said = outcome.output.strip().partition("\n")[0]
            raise HostError(
                f"could not get {commit} from {location} ({said}). "
                "Check the address, the commit and the network."
            )
        return outcome.ok

    git("init", "--quiet", *(["--object-format=sha256"] if len(commit) == 64 else []))
    git("remote", "add", "--", "origin", location)
    if os.path.isdir(location.removeprefix("file://")):  # noqa: PTH112 - Path's raises for a long URL
        git("config", "remote.origin.uploadpack", UPLOAD_PACK)
    # Not every server gives out a commit by its id.
    if not git("fetch", "--quiet", "--depth=1", "origin", commit, needed=False):
        git("fetch", "--quiet", "--tags", "origin")
    git("checkout", "--quiet", commit)
    git("submodule", "--quiet", "update", "--init", "--recursive")
    inventory.take(clone)
    return clone


def _download(location: str, file: Path, stop: Event) -> str:
    """Returns its SHA-256."""
    ended: Future[str] = Future()

    def receive(out: IO[bytes]) -> None:
        checksum = hashlib.sha256()
        try:
            for chunk in _chunks(location):
                checksum.update(chunk)
                out.write(chunk)
            ended.set_result(checksum.hexdigest())
        except Exception as error:
            ended.set_exception(error)

    # A read cannot be interrupted, so its thread may be left behind, to end at the closed file.
    with file.open("wb") as out:
        Thread(target=receive, args=[out], daemon=True).start()
        while not wait([ended], process.POLL_SECONDS).done:
            if stop.is_set():
                raise Stopped
    return ended.result()


def _chunks(location: str) -> Iterator[bytes]:
    # These take a tenth of the start-up, and most runs download nothing.
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(_request(location), timeout=_SILENCE_SECONDS) as response:
            promised, received = int(response.headers.get("Content-Length", 0)), 0
            while chunk := response.read(_CHUNK):
                if max(promised, received := received + len(chunk)) > extraction.MOST_BYTES:
                    raise ValueError(f"it is larger than {extraction.MOST_BYTES // 10**9} GB")
                yield chunk
        # Or it would pass for a file with another checksum, which the user is told to correct.
        if received < promised:
            raise ValueError(f"it was cut after {received} of {promised} bytes")
    except (OSError, HTTPException, ValueError) as error:
        raise HostError(
            f"could not download {location} ({error}). Check the address and the network."
        ) from None


def _request(location: str) -> "Request":
    """urllib would take `user:password@host` for a host's name, and quote it in its error."""
    from urllib.request import Request

    url = urlsplit(Path(location).as_uri() if Path(location).is_absolute() else location)
    if url.scheme not in ("http", "https") or url.username is None:
        return Request(url.geturl())
    request = Request(url._replace(netloc=url.netloc.rpartition("@")[2]).geturl())
    credentials = b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}")).decode()
    request.add_unredirected_header("Authorization", f"Basic {credentials}")
    return request
