"""Toolchains from conda-forge, each in a prefix of its own in the cache."""

import json
import os
import platform
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

import msgspec

from harness.cache import eviction, integrity, layout
from harness.cache.small_files import read_cached, write_cached
from harness.model.errors import HostError
from harness.results import SecretRedactor
from harness.system import locks, process
from harness.system.tempdirs import scratch_dir
from harness.toolchains.install import lockfile, pins
from harness.toolchains.install.pins import PinnedPackage, PinnedPackageSet


def subdir(system: str, machine: str) -> str:
    """conda's name for a kind of host, from those of the `platform` module."""
    processor = {"x86_64": "64", "amd64": "64"}.get(machine.lower(), machine.lower())
    return {"Darwin": "osx", "Windows": "win"}.get(system, system.lower()) + f"-{processor}"


CONDA_SUBDIR = subdir(platform.system(), platform.machine())
_OFFER_SECONDS = 24 * 3600
_PATIENCE_SECONDS = 300
_MARKER = ".complete"


@dataclass(frozen=True, kw_only=True)
class CondaEnv:
    """Packages that are installed together. The first is the one that gives the version."""

    name: str
    specs: tuple[str, ...]
    optional: bool = False
    finish: Callable[[Path], None] | None = field(default=None, compare=False)
    """What is left to do in the prefix before the install counts."""
    pin: PinnedPackageSet | None = field(default=None, compare=False)

    @property
    def prefix(self) -> Path:
        """Pinned builds get one of their own, unless the unpinned install has just those."""
        identity = [self.specs, bool(self.finish)]
        unpinned = layout.toolchain(self.name, identity)
        if not self.pin:
            return unpinned
        own = layout.toolchain(self.name, [*identity, self.pin.identity])
        return (
            unpinned if not own.exists() and self.pin.is_installed_by(unpinned / _MARKER) else own
        )

    @property
    def marker(self) -> Path:
        return self.prefix / _MARKER

    @property
    def installed(self) -> bool:
        return _is_complete(self.prefix)


def _is_complete(prefix: Path) -> bool:
    return (prefix / _MARKER).exists() and integrity.is_intact(prefix)


def installed_prefixes() -> list[Path]:
    markers = layout.CacheArea.TOOLCHAINS.path.glob(f"[!.]*/{_MARKER}")
    return sorted(marker.parent for marker in markers)


def offered_version(bundle: CondaEnv, stop: Event | None = None) -> str | None:
    """The version that an install would give, or None if the channel has none for this host.

    The answer is kept for a day, so that planning seldom waits for the network.
    """
    memo = layout.offer([_channel(), CONDA_SUBDIR, bundle.specs])
    with suppress(OSError):
        is_fresh = time.time() - memo.stat().st_mtime < _OFFER_SECONDS
        if is_fresh and (kept := read_cached(memo)) is not None:
            return kept.decode() or None
    versions = {each["name"]: each["version"] for each in _solve(bundle, stop)}
    version = versions.get(pins.package_name(bundle.specs[0]))
    write_cached(memo, (version or "").encode())
    return version


def newest_packages(bundle: CondaEnv) -> tuple[PinnedPackage, ...]:
    """What the channel gives now, or nothing. Raises ValueError if that cannot be pinned."""
    return pins.from_records(map(msgspec.json.encode, _solve(bundle)))


def _solve(bundle: CondaEnv, stop: Event | None = None) -> list[dict[str, str]]:
    with scratch_dir() as scratch:
        file = scratch / "records.json"
        answer = _call(bundle, {"records": str(file)}, stop=stop)
        if "solved" not in answer and "unsolvable" not in answer:
            raise HostError(_failure(f"look up {bundle.name}", answer["error"]))
        return list(json.loads(file.read_bytes())) if "solved" in answer else []


def install_conda_env(bundle: CondaEnv, progress: Callable[[str], None], stop: Event) -> None:
    prefix = bundle.prefix
    marker, filled = prefix / _MARKER, prefix / ".filled"
    if marker.exists():
        with locks.hold(locks.beside(prefix), stop):
            if _is_complete(prefix):
                return
            progress("its files in the cache are damaged")
            filled.unlink(missing_ok=True)
            marker.unlink(missing_ok=True)
    request = {"prefix": str(prefix), "marker": str(filled)}
    pinned = {"packages": bundle.pin.packages} if bundle.pin else {}
    with ExitStack() as held:
        eviction.use(layout.conda_packages(), held, stop, changing=True)
        answer = _call(bundle, {**request, **pinned}, progress=progress, stop=stop)
    with locks.hold(locks.beside(prefix), stop):
        if not filled.exists():
            raise HostError(_why_not_installed(bundle, answer.get("unsolvable") or answer["error"]))
        if not marker.exists():
            filled.unlink()  # If this is cut short, the next install begins again.
            if bundle.finish:
                bundle.finish(prefix)
            integrity.record_files(prefix)
            filled.touch()
            marker.touch()


def _why_not_installed(bundle: CondaEnv, cause: str) -> str:
    if not bundle.pin:
        return _failure(f"install {bundle.name}", cause)
    matrix = bundle.pin.matrix
    return (
        f"could not install {bundle.name} from {_channel()} as "
        f"{lockfile.lock_file_of(matrix)} pins it: "
        f"{cause.rstrip('.')}. Check the network and HARNESS_CHANNEL. If that build is gone, "
        f"or is known to have been replaced, run `{lockfile.lock_command(matrix)} --update`."
    )


def _channel() -> str:
    return os.getenv("HARNESS_CHANNEL") or "conda-forge"


def _failure(action: str, cause: str) -> str:
    return SecretRedactor(os.environ.items()).text(
        f"could not {action} from {_channel()}: {cause.rstrip('.')}. Check the network and the "
        "cache directory, or use --offline to build only with what is here."
    )


def _call(
    bundle: CondaEnv,
    request: Mapping[str, object],
    *,
    progress: Callable[[str], None] | None = None,
    stop: Event | None = None,
) -> dict[str, str]:
    """The installer's last line for each keyword. There is always an `error`."""
    answer: dict[str, str] = {}

    def hear(line: str) -> None:
        keyword, _, text = line.partition(" ")
        answer[keyword] = text
        if progress and keyword == "progress":
            progress(text)

    common = {
        "channel": _channel(),
        "index_cache": str(layout.conda_index()),
        "package_cache": str(layout.conda_packages()),
        "patience": _PATIENCE_SECONDS,
    }
    # Pinned packages would not fit on a command line.
    with scratch_dir() as scratch:
        file = scratch / "request.json"
        file.write_bytes(msgspec.json.encode({**common, **request, "specs": bundle.specs}))
        # -P keeps the script's directory, with its modules of common names, off the import path.
        installer = Path(__file__).with_name("installer.py")
        command = [sys.executable, "-P", f"-Xutf8={sys.flags.utf8_mode}", str(installer), str(file)]
        outcome = process.run_process(command, on_line=hear, stop=stop)
    return {"error": f"the installer ended with {outcome.ending}: {outcome.last_line}", **answer}
