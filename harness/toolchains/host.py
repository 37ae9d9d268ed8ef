"""What this host has and may install, as one planning pass sees it."""

import platform
import sysconfig
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

from harness.cache import probes
from harness.model.errors import HostError
from harness.system import process
from harness.system.process import CommandResult
from harness.toolchains.install import conda, lockfile
from harness.toolchains.install.conda import CondaEnv
from harness.toolchains.install.pins import PinnedPackageSet
from harness.toolchains.memo import PlanningMemo
from harness.toolchains.settings import (
    BuildSettings,
    CellUnavailable,
    Install,
    MissingDependencyHint,
)

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class HostLibc:
    """The directories of the host's C library."""

    libraries: Path
    headers: Path
    """The headers for this processor alone, where the distribution keeps them apart."""


def _find_libc() -> HostLibc | None:
    """Return the host's C library, or None if the host lacks its headers."""
    multiarch = sysconfig.get_config_var("MULTIARCH") or "none"
    directories = (Path("/usr/lib", multiarch), Path("/usr/lib64"), Path("/usr/lib"))
    libraries = next(
        (directory for directory in directories if (directory / "crt1.o").exists()), None
    )
    if not libraries or not Path("/usr/include/stdio.h").exists():
        return None
    return HostLibc(libraries=libraries, headers=Path("/usr/include", multiarch))


@dataclass
class LockFilePins:
    """What the lock file says, by a bundle's specs."""

    matrix: Path | None = None
    """None if there is no lock file."""
    known: dict[tuple[str, ...], PinnedPackageSet] = field(default_factory=dict)
    missed: dict[tuple[str, ...], CondaEnv] = field(default_factory=dict)
    """The bundles that were asked for, and that it lacks."""


class PlanningHost:
    def __init__(self, *, offline: bool) -> None:
        self.offline = offline
        self.system = platform.system()
        """Linux, Darwin or Windows."""
        self.libc = _find_libc()
        self.ask = cache(lambda *command: process.query_process(command))
        """Runs a question once, however many cells have it."""
        self._remembered: dict[object, Any] = {}
        self.errors: list[str] = []
        """Why conda-forge could not be asked. After one failure it is not asked again."""
        self.once = PlanningMemo(keeps=False).once
        """Shares a step's answer among cells, in a view that is `for_one_pass`."""
        self.pins = LockFilePins()
        self.interrupted = Event()
        """Once it is set, no thread waits any longer for conda-forge."""
        self._offered_version = cache(partial(conda.offered_version, stop=self.interrupted))

    def remember(self, probe: Callable[[], _T]) -> _T:
        """Return what the probe returned when this host, or any view of it, first called it."""
        if probe not in self._remembered:
            self._remembered.setdefault(probe, probe())
        answer: _T = self._remembered[probe]
        return answer

    def ask_once(self, command: Sequence[str | Path], *, about: Sequence[Path]) -> CommandResult:
        """A slow question. A good answer is kept in the cache until one of the files changes."""
        return probes.cached_output(command, about, lambda: self.ask(*command))

    def as_offline(self) -> "PlanningHost":
        """A view that sees only what is installed, and shares the answers of this one."""
        view = copy(self)
        view.offline = True
        return view

    def for_one_pass(self) -> "PlanningHost":
        """A view for use while nothing is installed or removed."""
        view = copy(self)
        view.once = PlanningMemo(keeps=True).once
        return view

    def bundle(
        self,
        *,
        name: str,
        specs: Sequence[str],
        optional: bool = False,
        finish: Callable[[Path], None] | None = None,
    ) -> CondaEnv:
        return self.pinned(
            CondaEnv(name=name, specs=tuple(specs), optional=optional, finish=finish)
        )

    def obey_lock(self, matrix: Path | None) -> None:
        """From now on bundles are pinned as the matrix's lock file says, in every view."""
        if (
            matrix
            and matrix != self.pins.matrix
            and (entries := lockfile.read_lock_file(matrix)) is not None
        ):
            ours = (entry for entry in entries if entry.subdir == conda.CONDA_SUBDIR)
            self.pins.known = {
                e.specs: PinnedPackageSet(packages=e.packages, matrix=matrix) for e in ours
            }
            self.pins.matrix = matrix

    def pinned(self, bundle: CondaEnv) -> CondaEnv:
        if pin := self.pins.known.get(bundle.specs):
            return replace(bundle, pin=pin)
        if self.pins.matrix:
            self.pins.missed[bundle.specs] = bundle
        return bundle

    def offer(self, bundle: CondaEnv, remedy: str) -> str:
        """The version that installing would give. Raises Unavailable if it cannot be had."""
        missing = f"{bundle.name} is not on this host"
        if self.offline:
            raise CellUnavailable(f"{missing}. Run without --offline to install it, or {remedy}.")
        if bundle.pin:
            return bundle.pin.version_of(bundle.specs[0])
        try:
            if not self.errors and (version := self._offered_version(bundle)):
                return version
        except HostError as error:
            self.errors.append(str(error))
        why = "could not be asked" if self.errors else "has no such version"
        raise CellUnavailable(f"{missing}, and conda-forge {why}. Choose another, or {remedy}.")

    def awaited(self, bundle: CondaEnv, remedy: str) -> BuildSettings:
        """The part of a needed bundle that is not installed yet. Raises as `offer` does."""
        self.offer(bundle, remedy)
        return BuildSettings(installs=(bundle,))

    def pending(self, bundle: Install, *, pattern: str, remedy: str) -> BuildSettings:
        """The part of an optional bundle that is not installed yet."""
        if not self.offline:
            return BuildSettings(installs=(bundle,))
        reason = (
            f"the project needs {bundle.name}, which is not on this host. "
            f"Run with a network and without --offline to install it, or {remedy}."
        )
        return BuildSettings(lacks=(MissingDependencyHint(pattern=pattern, reason=reason),))
