"""Looks up and installs conda-forge environments, each in its own prefix in the cache."""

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
from harness.system.files import replacing
from harness.system.tempdirs import scratch_dir
from harness.toolchains.install import lockfile, moved_prefix, pins
from harness.toolchains.install.pins import PinnedPackage, PinnedPackageSet


def subdir(system: str, machine: str) -> str:
    """Return conda's name for a platform, given the names from the `platform` module."""
    processor = {"x86_64": "64", "amd64": "64"}.get(machine.lower(), machine.lower())
    return {"Darwin": "osx", "Windows": "win"}.get(system, system.lower()) + f"-{processor}"


CONDA_SUBDIR = subdir(platform.system(), platform.machine())
_OFFER_SECONDS = 24 * 3600
_PATIENCE_SECONDS = 300
_MARKER = ".complete"

PostInstall = Callable[[Path], None]


@dataclass(frozen=True, kw_only=True)
class CondaEnv:
    """A set of conda packages that are installed together. The first one gives the version."""

    name: str
    specs: tuple[str, ...]
    optional: bool = False
    finish: PostInstall | None = field(default=None, compare=False)
    """This is called on the new prefix, before the install counts as complete."""
    pin: PinnedPackageSet | None = field(default=None, compare=False)

    @property
    def prefix(self) -> Path:
        """Return the install directory.

        Pinned builds get their own, unless the unpinned install has exactly those builds.
        """
        identity = [self.specs, bool(self.finish)]
        unpinned = layout.toolchain(self.name, identity)
        if not self.pin:
            return unpinned
        own = layout.toolchain(self.name, [*identity, self.pin.identity])
        can_share = not own.exists() and self.pin.is_installed_by(unpinned / _MARKER)
        return unpinned if can_share else own

    @property
    def installed(self) -> bool:
        return _is_complete(self.prefix)

    @property
    def cached_packages(self) -> tuple[PinnedPackage, ...]:
        """Return the packages of a moved prefix, if it can be installed again with no download."""
        return moved_prefix.packages_to_link_again(self.prefix / _MARKER)


def _is_complete(prefix: Path) -> bool:
    marker = prefix / _MARKER
    return marker.exists() and not moved_prefix.has_moved(marker) and integrity.is_intact(prefix)


def installed_prefixes() -> list[Path]:
    """List the prefixes of all completely installed environments in the cache."""
    markers = layout.CacheArea.TOOLCHAINS.path.glob(f"[!.]*/{_MARKER}")
    return sorted(marker.parent for marker in markers if not moved_prefix.has_moved(marker))


def offered_version(conda_env: CondaEnv, stop: Event | None = None) -> str | None:
    """Return the version that an install would give, or None if the channel has none."""

    def solved() -> str:
        versions = {each["name"]: each["version"] for each in _solve(conda_env, stop)}
        return versions.get(pins.package_name(conda_env.specs[0]), "")

    return _remembered(conda_env.specs, solved) or None


def offered_versions(package: str, stop: Event | None = None) -> list[str]:
    """List the channel's versions of a package, in no order. Raise HostError if it is silent."""

    def listed() -> str:
        conda_env = CondaEnv(name=package, specs=(package,))
        answer = _run_installer(conda_env, {"versions_for": CONDA_SUBDIR}, stop)
        if "versions" not in answer:
            raise HostError(_failure(f"look up {package}", answer["error"]))
        return answer["versions"]

    return _remembered(f"versions of {package}", listed).split()


def _remembered(question: object, ask: Callable[[], str]) -> str:
    """Return the channel's answer, which is cached for a day so that planning seldom waits."""
    memo = layout.offer([_channel(), CONDA_SUBDIR, question])
    with suppress(OSError):
        is_fresh = time.time() - memo.stat().st_mtime < _OFFER_SECONDS
        if is_fresh and (kept := read_cached(memo)) is not None:
            return kept.decode()
    write_cached(memo, (answer := ask()).encode())
    return answer


def newest_packages(conda_env: CondaEnv) -> tuple[PinnedPackage, ...]:
    """Return the packages that the channel would install now, which may be none.

    Raise ValueError if they cannot be pinned.
    """
    return pins.from_records(map(msgspec.json.encode, _solve(conda_env)))


def _solve(conda_env: CondaEnv, stop: Event | None = None) -> list[dict[str, str]]:
    """Return the records of the packages that satisfy the specs, or none if nothing does."""
    with scratch_dir() as scratch:
        file = scratch / "records.json"
        answer = _run_installer(conda_env, {"records": str(file)}, stop)
        if "solved" not in answer and "unsolvable" not in answer:
            raise HostError(_failure(f"look up {conda_env.name}", answer["error"]))
        return list(json.loads(file.read_bytes())) if "solved" in answer else []


def install_conda_env(
    conda_env: CondaEnv, progress: Callable[[str], None], stop: Event, *, offline: bool = False
) -> None:
    """Install the environment, or repair it if it is damaged or has moved.

    Raise HostError if that fails. `offline` allows only the packages that are in the cache.
    """
    prefix = conda_env.prefix
    marker, filled = prefix / _MARKER, prefix / ".filled"
    packages = conda_env.pin.packages if conda_env.pin else conda_env.cached_packages
    if marker.exists():
        with locks.hold(locks.beside(prefix), stop):
            if _is_complete(prefix):
                return
            has_moved = moved_prefix.has_moved(marker)
            fault = "were installed at another path" if has_moved else "are damaged"
            progress(f"the cached files {fault}, so they are installed again")
            moved_prefix.remember_packages(marker)
            filled.unlink(missing_ok=True)
            marker.unlink(missing_ok=True)
    request = {"prefix": str(prefix), "marker": str(filled), "packages": packages}
    with ExitStack() as held:
        eviction.use(layout.conda_packages(), held, stop, changing=True)
        answer = _run_installer(conda_env, {**request, "offline": offline}, stop, progress)
    with locks.hold(locks.beside(prefix), stop):
        if not filled.exists():
            cause = answer.get("unsolvable") or answer["error"]
            if offline:
                raise HostError(
                    f"could not install {conda_env.name} again from the cache's own packages: "
                    f"{cause.rstrip('.')}. Run once without --offline."
                )
            raise HostError(_why_not_installed(conda_env, cause))
        if not marker.exists():
            filled.unlink()  # If this is cut short, the next install begins again.
            if conda_env.finish:
                conda_env.finish(prefix)
            integrity.record_files(prefix)
            filled.touch()
            with replacing(marker) as draft:
                draft.write_bytes(os.fsencode(prefix))


def _why_not_installed(conda_env: CondaEnv, cause: str) -> str:
    if not conda_env.pin:
        return _failure(f"install {conda_env.name}", cause)
    matrix, file = conda_env.pin.matrix, lockfile.lock_file_of(conda_env.pin.matrix)
    return (
        f"could not install {conda_env.name} from {_channel()} as {file} pins it: "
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


def _run_installer(
    conda_env: CondaEnv,
    request: Mapping[str, object],
    stop: Event | None,
    progress: Callable[[str], None] | None = None,
) -> dict[str, str]:
    """Run the installer process, and return the last text that it printed for each keyword.

    The result always has an `error`, for use if the expected keyword is missing.
    """
    answer: dict[str, str] = {}

    def read_line(line: str) -> None:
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
        file.write_bytes(msgspec.json.encode({**common, **request, "specs": conda_env.specs}))
        # -P keeps the script's directory, with its modules of common names, off the import path.
        installer = Path(__file__).with_name("installer.py")
        command = [sys.executable, "-P", f"-Xutf8={sys.flags.utf8_mode}", str(installer), str(file)]
        result = process.run_process(command, on_line=read_line, stop=stop)
    return {"error": f"the installer ended with {result.ending}: {result.last_line}", **answer}
