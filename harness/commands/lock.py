"""`harness lock`: finds every bundle that a matrix needs on this host, and pins it."""

from collections.abc import Iterator, Mapping, Sequence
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


class _PinningHost(PlanningHost):
    """Pins each bundle as it is first asked for, so that none is installed unpinned."""

    def __init__(self, matrix: Path, before: _Entries, *, update: bool, offline: bool) -> None:
        super().__init__(offline=offline)
        self._matrix, self._before, self._update = matrix, before, update
        self._found: dict[tuple[str, ...], PinnedPackageSet | None] = {}
        self.entries: dict[tuple[str, ...], LockFileEntry] = {}
        self.unpinned: list[str] = []

    def pinned(self, bundle: CondaEnv) -> CondaEnv:
        if bundle.specs not in self._found:
            self._found[bundle.specs] = None
            if entry := self._entry(bundle):
                self.entries[bundle.specs] = entry
                self._found[bundle.specs] = PinnedPackageSet(
                    packages=entry.packages, matrix=self._matrix
                )
            else:
                self.unpinned.append(bundle.name)
        return replace(bundle, pin=self._found[bundle.specs])

    def _entry(self, bundle: CondaEnv) -> LockFileEntry | None:
        if bundle.specs in self._before and not self._update:
            return self._before[bundle.specs]
        try:
            if bundle.installed and not self._update:
                packages = packages_installed_in(bundle.prefix)
            elif self.offline or not (packages := newest_packages(bundle)):
                return None
            return LockFileEntry(
                subdir=CONDA_SUBDIR, name=bundle.name, specs=bundle.specs, packages=packages
            )
        except ValueError as error:
            raise HostError(
                f"{bundle.name} cannot be pinned: {error}. Try --update, or another "
                "HARNESS_CHANNEL."
            ) from None


def write_lock_file(
    matrix: Matrix, emit: Emit, stop: Event, *, update: bool, offline: bool
) -> list[str]:
    """Writes the lock file, unless something fails. Returns what there is to say."""
    assert matrix.path
    existing = read_lock_file(matrix.path)
    before = {entry.specs: entry for entry in existing or () if entry.subdir == CONDA_SUBDIR}
    host = _PinningHost(matrix.path, before, update=update, offline=offline)
    _install(matrix, host, emit, stop)
    after = host.entries if update else before | host.entries
    entries = [*(e for e in existing or () if e.subdir != CONDA_SUBDIR), *after.values()]
    if changed := existing is None or after != before:
        save_lock_file(matrix.path, entries)
    why = "is not installed, and --offline forbids that" if offline else "is not on conda-forge"
    file, number = lock_file_of(matrix.path), counted(len(after), "install")
    return [
        *_changes(before, after),
        *(f"not pinned: {name} {why}" for name in host.unpinned),
        f"{'Wrote' if changed else 'No change to'} {file}, which pins {number} for {CONDA_SUBDIR}.",
    ]


def _install(matrix: Matrix, host: PlanningHost, emit: Emit, stop: Event) -> None:
    """Some bundles are known to be needed only once another is there to be asked."""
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
    for specs, entry in after.items():
        if specs not in before:
            yield f"pinned: {entry.name} at {entry.version}"
        elif names := _differing(before[specs], entry):
            yield f"updated: {entry.name} to {entry.version}, with changes to {first_few(names)}"
    for specs, entry in before.items():
        if specs not in after:
            yield f"dropped: {entry.name}, which no cell installs on this host"


def _differing(old: LockFileEntry, new: LockFileEntry) -> Sequence[str]:
    return sorted({package.name for package in {*old.packages} ^ {*new.packages}})
