"""Pins every conda environment that a matrix needs on this host, for `harness lock`."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import Event

from harness.model.errors import HostError
from harness.model.events import Emit
from harness.model.matrix import Matrix
from harness.model.results import CellStatus, counted, first_few
from harness.pipeline import plan_on
from harness.toolchains import (
    CONDA_SUBDIR,
    CondaEnv,
    LockFileEntry,
    PinnedPackageSet,
    PlanningHost,
    ToolchainInstaller,
    lock_file_of,
    newest_packages,
    packages_installed_in,
    read_lock_file,
    save_lock_file,
)

_Entries = Mapping[tuple[str, ...], LockFileEntry]


class _LockFileResolver(PlanningHost):
    """A planning host that pins each conda environment on first use, before it can be installed."""

    def __init__(self, matrix: Path, before: _Entries, *, update: bool, offline: bool) -> None:
        super().__init__(offline=offline)
        self._matrix, self._before, self._update = matrix, before, update
        self._pins: dict[tuple[str, ...], PinnedPackageSet | None] = {}
        self.entries: dict[tuple[str, ...], LockFileEntry] = {}
        self.unpinned: list[str] = []

    def pinned(self, env: CondaEnv) -> CondaEnv:
        # Pins are compared by identity, so each is made only once.
        if env.specs not in self._pins:
            self._pins[env.specs] = None
            if entry := self._entry(env):
                self.entries[env.specs] = entry
                pin = PinnedPackageSet(packages=entry.packages, matrix=self._matrix)
                self._pins[env.specs] = pin
            else:
                self.unpinned.append(env.name)
        return replace(env, pin=self._pins[env.specs])

    def _entry(self, env: CondaEnv) -> LockFileEntry | None:
        """Return an environment's lock entry, or None if its packages cannot be found.

        Without --update, an earlier entry comes first, and then the packages that are installed.
        """
        if env.specs in self._before and not self._update:
            return self._before[env.specs]
        try:
            if env.installed and not self._update:
                packages = packages_installed_in(env.prefix)
            elif self.offline or not (packages := newest_packages(env)):
                return None
            name, specs = env.name, env.specs
            return LockFileEntry(subdir=CONDA_SUBDIR, name=name, specs=specs, packages=packages)
        except ValueError as error:
            advice = "Try --update, or another HARNESS_CHANNEL."
            raise HostError(f"{env.name} cannot be pinned: {error}. {advice}") from None


def write_lock_file(
    matrix: Matrix, emit: Emit, stop: Event, *, update: bool, offline: bool
) -> list[str]:
    """Install and pin what a matrix needs, write its lock file, and return the lines to show."""
    assert matrix.path
    existing = read_lock_file(matrix.path)
    before = {entry.specs: entry for entry in existing or () if entry.subdir == CONDA_SUBDIR}
    host = _LockFileResolver(matrix.path, before, update=update, offline=offline)
    _install(matrix, host, emit, stop)
    after = host.entries if update else before | host.entries
    entries = [*(e for e in existing or () if e.subdir != CONDA_SUBDIR), *after.values()]
    if changed := existing is None or after != before:
        save_lock_file(matrix.path, entries)
    why = "is not installed, and --offline was given" if offline else "is not on conda-forge"
    file, number = lock_file_of(matrix.path), counted(len(after), "install")
    return [
        *_changes(before, after),
        *(f"not pinned: {name} {why}" for name in host.unpinned),
        f"{'Wrote' if changed else 'No change to'} {file}, which pins {number} for {CONDA_SUBDIR}.",
    ]


def _install(matrix: Matrix, host: PlanningHost, emit: Emit, stop: Event) -> None:
    """Install the ready cells' toolchains, since some needs show only once others are installed."""
    plan = plan_on(host, matrix, ())
    if plan.errors:
        raise HostError(plan.errors[0])
    ready = {cell.id for cell in plan.cells if cell.status is CellStatus.READY}
    with closing(ToolchainInstaller(plan.matrix, host, emit, stop)) as installs:
        for cell in (cell for cell in matrix.cells if cell.id in ready):
            for install, error in installs.provide(cell).items():
                if isinstance(install, CondaEnv):
                    raise HostError(error)


def _changes(before: _Entries, after: _Entries) -> Iterator[str]:
    """Yield a line for each entry that was added, changed or dropped."""
    for specs, entry in after.items():
        if specs not in before:
            yield f"pinned: {entry.name} at {entry.version}"
        elif differing := {*before[specs].packages} ^ {*entry.packages}:
            names = sorted({package.name for package in differing})
            yield f"updated: {entry.name} to {entry.version}, with changes to {first_few(names)}"
    for specs, entry in before.items():
        if specs not in after:
            yield f"dropped: {entry.name}, which no cell installs on this host"
