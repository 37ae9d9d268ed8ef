"""The child process that talks to conda-forge. It is run as a script, never imported.

py-rattler can crash the interpreter as it exits, even after a good install, so it gets a process
of its own that ends with `os._exit`. That process also holds the lock: if the harness is killed,
no second install can begin in a directory that this one is still filling.

The argument is a file with the request, in JSON.
Each line of the answer is a keyword, a space and text.
"""

import asyncio
import hashlib
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import rattler
from filelock import FileLock, Timeout
from rattler import RepoDataRecord, install, solve
from rattler.exceptions import SolverError
from rattler.install import InstallerReporter
from rattler.networking.middleware import AddHeadersMiddleware

_T = TypeVar("_T")
_RETRIES = 3
_CUT_OFF = re.compile(r"error (decoding response|reading a) body")


def say(keyword: str, text: object) -> None:
    """Print one line of the answer for the parent process."""
    os.write(1, f"{keyword} {' '.join(str(text).split())}\n".encode())


class InstallProgressReporter(InstallerReporter):
    """A reporter that prints progress at each tenth of the download, and notices a stall."""

    def __init__(self, records: list[RepoDataRecord]) -> None:
        self._total = sum(record.size or 0 for record in records) or 1
        self._received: dict[int, int] = {}
        self._tenths = 0
        self._downloading: set[int] = set()
        self._last_progress = time.monotonic()
        say("progress", f"{len(records)} packages, up to {self._total / 1e6:.0f} MB to download")

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        self._downloading.add(cache_entry)
        self._last_progress = time.monotonic()
        return cache_entry

    def on_download_completed(self, download_idx: int) -> None:
        self._downloading.discard(download_idx)

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx], self._last_progress = progress, time.monotonic()
        if progress == total:
            self._downloading.discard(download_idx)
        received = sum(self._received.values())
        if (tenths := 10 * received // self._total) > self._tenths:
            self._tenths = tenths
            say("progress", f"{received / 1e6:.0f} of {self._total / 1e6:.0f} MB")

    def silence(self) -> float:
        """Return the seconds since a pending download last made progress.

        With no download pending, return 0, since unpacking and linking may take any time.
        """
        return time.monotonic() - self._last_progress if self._downloading else 0


async def unless_stalled(work: Awaitable[_T], waited: Callable[[], float], most: float) -> _T:
    """Await the work, and raise TimeoutError once `waited` returns more than `most` seconds.

    By itself, py-rattler waits for a silent server for ever, or limits only a whole download.
    """
    task = asyncio.ensure_future(work)
    while not task.done():
        if waited() > most:
            raise TimeoutError(f"the server did not answer in {most} s")
        await asyncio.wait([task], timeout=1)
    return task.result()


async def again_if_cut_off(attempt: Callable[[], Awaitable[_T]]) -> _T:
    """Make the attempt, and again if a download breaks off.

    By itself, py-rattler retries only until a response's headers have arrived.
    """
    for number in range(_RETRIES):
        try:
            return await attempt()
        except Exception as error:
            if not _CUT_OFF.search(str(error)):
                raise
        await asyncio.sleep(0.25 * 2**number)
    return await attempt()


def http_client(request: dict[str, Any]) -> rattler.Client:
    """Return a client that retries, and uses `.netrc` and proxies. Offline, it sends nothing."""

    def refuse(host: str, path: str) -> None:
        raise ConnectionRefusedError(f"{path.rpartition('/')[2]} is not in the cache")

    if request.get("offline"):
        return rattler.Client([AddHeadersMiddleware(refuse)])
    return rattler.Client.default_client(_RETRIES)


def index_of(request: dict[str, Any]) -> rattler.Gateway:
    """Return the reader of the channel's index."""
    return rattler.Gateway(cache_dir=Path(request["index_cache"]), client=http_client(request))


async def list_versions(request: dict[str, Any]) -> None:
    """Print every version that the channel has of the requested package."""
    gateway, started = index_of(request), time.monotonic()
    asked = [request["channel"]], [request["versions_for"]], request["specs"]
    query = again_if_cut_off(lambda: gateway.query(*asked, recursive=False))
    found = await unless_stalled(query, lambda: time.monotonic() - started, request["patience"])
    say("versions", " ".join({str(record.version) for records in found for record in records}))


async def resolve(request: dict[str, Any]) -> list[RepoDataRecord]:
    """Solve the requested specs for this host, and return the packages to install."""
    # The driver must not limit the toolkit: a cell can be built where it cannot be run.
    detected = rattler.VirtualPackage.detect()
    host = [each for each in detected if each.into_generic().name.normalized != "__cuda"]
    gateway, started = index_of(request), time.monotonic()
    channels, specs = [request["channel"]], request["specs"]
    solving = again_if_cut_off(
        lambda: solve(channels, specs, gateway=gateway, virtual_packages=host)
    )
    return await unless_stalled(solving, lambda: time.monotonic() - started, request["patience"])


async def offer(request: dict[str, Any]) -> None:
    """Write the records of the packages that an install would give to the requested file."""
    records = await resolve(request)
    found = [json.loads(record.to_json()) | {"fn": record.file_name} for record in records]
    Path(request["records"]).write_text(json.dumps(found))
    say("solved", len(records))


def pinned_record(
    channel: str, *, file: str, build: str, sha256: str, subdir: str, **fields: Any
) -> RepoDataRecord:
    """Build a package's record from its pin, since the index drops builds that are still served."""
    base = rattler.Channel(channel).base_url
    fields |= {"build": rattler.BuildString(build), "sha256": bytes.fromhex(sha256)}
    record = rattler.PackageRecord(build_number=0, subdir=subdir, **fields)
    return RepoDataRecord(record, file, f"{base.rstrip('/')}/{subdir}/{file}", base)


def is_intact(package: Path) -> bool:
    """Tell whether a package that was unpacked earlier still has all its files, unchanged."""
    try:
        json.loads((package / "info" / "index.json").read_bytes())
        for entry in json.loads((package / "info" / "paths.json").read_bytes())["paths"]:
            if not os.path.lexists(path := package / entry["_path"]):
                return False
            if "sha256" in entry and path.is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != entry["sha256"]:
                        return False
    except (OSError, ValueError, LookupError, TypeError):
        return False
    return True


def drop_damaged(records: list[RepoDataRecord], packages: Path) -> None:
    """Remove damaged packages from the cache, since py-rattler checks only fresh downloads."""
    for record in records:
        package = packages / record.file_name.removesuffix(".conda").removesuffix(".tar.bz2")
        if package.exists() and not is_intact(package):
            shutil.rmtree(package, ignore_errors=True)


async def fill(request: dict[str, Any]) -> None:
    """Install the requested packages into the prefix under its lock, and then create the marker."""
    prefix, marker = Path(request["prefix"]), Path(request["marker"])
    prefix.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{prefix}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say("progress", "waiting for another run that is installing it")
        lock.acquire()
    if marker.exists():
        return
    # Packages have their prefix written into them, so they are installed in place, and the
    # marker is what makes an install count. A prefix without one is from a killed install.
    if prefix.exists():
        shutil.rmtree(prefix)
    pinned = [pinned_record(request["channel"], **each) for each in request.get("packages", ())]
    records = pinned or await resolve(request)
    packages = Path(request["package_cache"])
    drop_damaged(records, packages)
    progress = InstallProgressReporter(records)  # type: ignore[abstract]  # The empty methods are defaults.
    client = http_client(request)
    installing = again_if_cut_off(
        lambda: install(records, prefix, cache_dir=packages, reporter=progress, client=client)
    )
    await unless_stalled(installing, progress.silence, request["patience"])
    marker.touch()
    lock.release()


def main() -> None:
    """Carry out the request, and exit without the interpreter's usual cleanup."""
    request = json.loads(Path(sys.argv[1]).read_bytes())
    status = 1
    try:
        query = list_versions if "versions_for" in request else offer
        asyncio.run(fill(request) if "prefix" in request else query(request))
        status = 0
    except SolverError as error:
        say("unsolvable", error)
    except Exception as error:
        say("error", error)
    finally:
        os._exit(status)


if __name__ == "__main__":
    main()
