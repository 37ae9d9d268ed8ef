"""Installs each toolchain and download once per run, however many cells are waiting for it."""

import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from threading import Event, Lock

from harness.cache import eviction, fetch
from harness.model.errors import HostError
from harness.model.events import CellNoteAdded, Emit, InstallProgressed
from harness.model.matrix import Cell, Matrix
from harness.toolchains import unpinned
from harness.toolchains.host import PlanningHost
from harness.toolchains.install import conda
from harness.toolchains.install.conda import CondaEnv
from harness.toolchains.resolve.resolver import ResolvedCell, resolve_cell
from harness.toolchains.settings import Install


class ToolchainInstaller:
    """The installer of one run, which also keeps what its cells use from being evicted."""

    def __init__(self, matrix: Matrix, host: PlanningHost, emit: Emit, stop: Event) -> None:
        host.obey_lock(matrix.path)
        self._matrix = matrix
        self._host = host
        self._emit = emit
        self._stop = stop
        self._guard = Lock()
        self._locks: defaultdict[Install, Lock] = defaultdict(Lock)
        self._errors: dict[Install, str] = {}
        self._held = ExitStack()
        self._kept: set[Path] = set()
        self._noted: set[str] = set()

    def close(self) -> None:
        """Allow the cache entries that this run used to be evicted again."""
        self._held.close()

    def provide(self, cell: Cell) -> dict[Install, str]:
        """Install what the cell needs. Return the error for each install that failed."""
        failed: dict[Install, str] = {}
        # One install can reveal another: nvcc can be tried only once its host compiler is there.
        while config := (resolved := resolve_cell(self._matrix, cell, self._host)).build_config:
            missing = [install for install in config.installs if install not in failed]
            used = {entry for layer in config.layers for entry in layer.uses}
            # Another run may evict an entry between our finding it and our holding it.
            if not self._keep(used | {install.prefix for install in missing}) and not missing:
                self._note_unpinned(cell, resolved)
                break
            failed |= {install: error for install in missing if (error := self._ensure(install))}
        return failed

    def _note_unpinned(self, cell: Cell, resolved: ResolvedCell) -> None:
        """Report, once per cell, what the lock file does not pin.

        The plan's notes are dropped when a cell is planned again, and they may miss an environment
        that only a later step asked for.
        """
        with self._guard:
            if cell.id in self._noted:
                return
            self._noted.add(cell.id)
        for text in unpinned.unpinned_notes(resolved, self._host):
            self._emit(CellNoteAdded(cell=cell.id, text=text))

    def _keep(self, entries: set[Path]) -> bool:
        """Hold these cache entries until the run ends. Tell whether a newly held one is missing."""
        with self._guard:
            new = entries - self._kept
            for entry in new:
                eviction.use(entry, self._held, self._stop)
            self._kept |= new
        return not all(entry.exists() for entry in new)

    def _ensure(self, install: Install) -> str | None:
        """Install this unless it is present or has already failed. Return the error, if any."""
        with self._guard:
            lock = self._locks[install]
        with lock:
            if not install.installed and install not in self._errors:
                self._install(install)
            return self._errors.get(install)

    def _install(self, install: Install) -> None:
        def say(text: str, *, finished: bool = False) -> None:
            self._emit(InstallProgressed(name=install.name, text=text, finished=finished))

        started = time.monotonic()
        try:
            if isinstance(install, CondaEnv):
                say("installing from conda-forge")
                conda.install_conda_env(install, say, self._stop, offline=self._host.offline)
            else:
                say(f"fetching from {install.origin}")
                fetch.fill(install.prefix, install.filler, self._stop)
            if not install.installed:
                raise HostError(f"{install.prefix} changed during the install. Check that disk.")
        except HostError as error:
            self._errors[install] = str(error)
            # Cells go on without an optional one, so only this message shows a broken pin.
            silent = isinstance(install, CondaEnv) and install.pin and install.optional
            say(str(error) if silent else "could not be installed", finished=True)
        else:
            eviction.forget_size(install.prefix)
            say(f"installed in {time.monotonic() - started:.0f} s", finished=True)
