"""The host as planning sees it, and the errors that say why a cell cannot be built on it."""

import platform
import sysconfig
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from threading import Event, Lock
from typing import Any, TypeVar, TypeVarTuple

from harness.cache import probes
from harness.model.errors import HostError
from harness.model.results import CellStatus
from harness.system import process
from harness.system.process import CommandResult
from harness.toolchains.install import conda, lockfile
from harness.toolchains.install.conda import CondaEnv, PostInstall
from harness.toolchains.install.pins import PinnedPackageSet, package_name
from harness.toolchains.search_paths import system_library_dirs
from harness.toolchains.settings import BuildSettings, Install, MissingDependencyHint

_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")


class CellRejected(Exception):
    """The error raised for a cell that cannot be built. Its message becomes the cell's reason."""

    status: CellStatus


class CellExcluded(CellRejected):
    """The rejection of a cell that a rule excludes, or that no host could build."""

    status = CellStatus.EXCLUDED


class CellUnavailable(CellRejected):
    """The rejection of a cell that needs something which this host does not have."""

    status = CellStatus.UNAVAILABLE


@dataclass(frozen=True, kw_only=True)
class HostLibc:
    """The directories of the host's C library."""

    libraries: Path
    headers: Path
    """This has the architecture-specific headers, if the distribution keeps them apart."""


def _find_libc() -> HostLibc | None:
    """Return the host's C library, or None if the host does not have its headers."""
    multiarch = sysconfig.get_config_var("MULTIARCH") or "none"
    libraries = next((path for path in system_library_dirs() if (path / "crt1.o").exists()), None)
    if not libraries or not Path("/usr/include/stdio.h").exists():
        return None
    return HostLibc(libraries=libraries, headers=Path("/usr/include", multiarch))


@dataclass
class LockFilePins:
    """The packages that a matrix's lock file pins, by the specs of each conda environment."""

    matrix: Path | None = None
    """This is the matrix whose lock file was read, or None if there is no lock file."""
    known: dict[tuple[str, ...], PinnedPackageSet] = field(default_factory=dict)
    missed: dict[tuple[str, ...], CondaEnv] = field(default_factory=dict)
    """These environments were requested, but are not in the lock file."""


class PlanningHost:
    """The host's programs and what conda-forge offers for it, with the answers cached."""

    def __init__(self, *, offline: bool) -> None:
        self.offline = offline
        self.system = platform.system()
        """This is Linux, Darwin or Windows."""
        self.libc = _find_libc()
        self.ask = cache(lambda *command: process.query_process(command))
        """This runs a quick command once, however many cells need its output."""
        self._remembered: dict[object, Any] = {}
        self.errors: list[str] = []
        """These say why conda-forge could not be queried. After one failure, it is left alone."""
        self._lacking: set[tuple[str, ...]] = set()
        self._unanswered = Event()
        self._results: dict[Hashable, Any] | None = None
        self._locks: dict[Hashable, Lock] = {}
        self.pins = LockFilePins()
        self.interrupted = Event()
        """Once this is set, every thread stops waiting for conda-forge."""
        self._offered_version = cache(partial(conda.offered_version, stop=self.interrupted))

    def remember(self, probe: Callable[[], _T]) -> _T:
        """Call the probe once for this host and all its copies, and return that result."""
        if probe not in self._remembered:
            self._remembered.setdefault(probe, probe())
        answer: _T = self._remembered[probe]
        return answer

    def ask_once(self, command: Sequence[str | Path], *, about: Sequence[Path]) -> CommandResult:
        """Run a slow query, and cache a successful result until a file in `about` changes."""
        return probes.cached_output(command, about, lambda: self.ask(*command))

    def as_offline(self) -> "PlanningHost":
        """Return a copy that uses only what is installed, and shares this host's cached answers."""
        host = copy(self)
        host.offline = True
        return host

    def for_one_pass(self) -> "PlanningHost":
        """Return a copy on which `once` caches. Use it only while no install comes or goes."""
        host = copy(self)
        host._results, host._locks = {}, {}
        return host

    def once(self, step: Callable[[*_Arguments], _T], *arguments: *_Arguments) -> _T:
        """Call the step once per planning pass for these arguments, from whichever thread.

        Later calls return the same result, or raise the same rejection. Only a host that came from
        `for_one_pass` caches anything.
        """
        if self._results is None:
            return step(*arguments)
        key = (step, arguments)
        try:
            result: _T = self._results[key]
        except KeyError:
            with self._locks.setdefault(key, Lock()):
                if key not in self._results:
                    try:
                        self._results[key] = step(*arguments)
                    except CellRejected as rejection:
                        self._results[key] = rejection
            result = self._results[key]
        if isinstance(result, CellRejected):
            raise type(result)(*result.args)
        return result

    def conda_env(
        self, name: str, *specs: str, optional: bool = False, finish: PostInstall | None = None
    ) -> CondaEnv:
        """Describe the environment of these packages, pinned as the lock file says."""
        return self.pinned(CondaEnv(name=name, specs=specs, optional=optional, finish=finish))

    def obey_lock(self, matrix: Path | None) -> None:
        """Pin environments by the matrix's lock file from now on, in all copies of this host."""
        if not matrix or matrix == self.pins.matrix:
            return
        if (entries := lockfile.read_lock_file(matrix)) is not None:
            ours = (entry for entry in entries if entry.subdir == conda.CONDA_SUBDIR)
            self.pins.known = {each.specs: PinnedPackageSet(each.packages, matrix) for each in ours}
            self.pins.matrix = matrix

    def pinned(self, conda_env: CondaEnv, /) -> CondaEnv:
        """Return the environment with its pin, or record that the lock file has none for it."""
        if pin := self.pins.known.get(conda_env.specs):
            return replace(conda_env, pin=pin)
        if self.pins.matrix:
            self.pins.missed[conda_env.specs] = conda_env
        return conda_env

    def offer(self, conda_env: CondaEnv, remedy: str) -> str:
        """Return the version that an install would give. Raise CellUnavailable if there is none."""
        missing = f"{conda_env.name} is not on this host"
        first = package_name(conda_env.specs[0])
        if cached := [each.version for each in conda_env.cached_packages if each.name == first]:
            return cached[0]
        if self.offline:
            raise CellUnavailable(f"{missing}. Run without --offline to install it, or {remedy}.")
        if conda_env.pin:
            return conda_env.pin.version_of(conda_env.specs[0])
        try:
            if not self.errors and (version := self._offered_version(conda_env)):
                return version
        except HostError as error:
            self.errors.append(str(error))
        why = "could not be queried" if self.errors else "has no such version"
        problem = f"{missing}, and conda-forge {why}"
        raise CellUnavailable(f"{problem}. Use another version, or {remedy}.")

    def may_install(self, install: Install) -> bool:
        """Tell whether an install is allowed. Offline, it is only if it needs no download."""
        return not self.offline or (isinstance(install, CondaEnv) and bool(install.cached_packages))

    def is_not_offered(self, conda_env: CondaEnv) -> bool:
        """Tell whether conda-forge has said that it does not have these packages.

        A query that fails is no error here, since an install will report the same cause.
        """
        if not (self.offline or self.errors or self._unanswered.is_set()):
            try:
                if not self._offered_version(conda_env):
                    self._lacking.add(conda_env.specs)
            except HostError:
                self._unanswered.set()
        return conda_env.specs in self._lacking

    def install_required(self, conda_env: CondaEnv, remedy: str) -> BuildSettings:
        """Return settings that install a required environment.

        Raise CellUnavailable if it cannot be installed.
        """
        self.offer(conda_env, remedy)
        return BuildSettings(installs=(conda_env,))

    def install_optional(self, install: Install, pattern: str, remedy: str) -> BuildSettings:
        """Return settings that install an optional dependency.

        Offline, return a hint instead, which explains a later error that matches `pattern`.
        """
        if self.may_install(install):
            return BuildSettings(installs=(install,))
        reason = (
            f"the project needs {install.name}, which is not on this host. "
            f"Run with a network and without --offline to install it, or {remedy}."
        )
        return BuildSettings(hints=(MissingDependencyHint(pattern=pattern, reason=reason),))
