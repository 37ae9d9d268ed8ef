"""Installs each bundle once per run, however many cells are waiting for it."""

import time
from collections import defaultdict
from threading import Event, Lock

from harness.model.errors import HostError
from harness.model.events import Emit, InstallProgressed
from harness.model.matrix import Cell, Matrix
from harness.toolchains import conda
from harness.toolchains.conda import Bundle
from harness.toolchains.host import Host
from harness.toolchains.recipe import resolve


class Installs:
    def __init__(self, matrix: Matrix, host: Host, emit: Emit, stop: Event) -> None:
        self._matrix = matrix
        self._host = host
        self._emit = emit
        self._stop = stop
        self._guard = Lock()
        self._locks: defaultdict[Bundle, Lock] = defaultdict(Lock)
        self._errors: dict[Bundle, str] = {}

    def provide(self, cell: Cell) -> dict[Bundle, str]:
        """Installs what the cell lacks. Returns what could not be installed, and why."""
        failed: dict[Bundle, str] = {}
        # One install can reveal another: only a present compiler lets nvcc be asked.
        while recipe := resolve(self._matrix, cell, self._host).recipe:
            missing = [bundle for bundle in recipe.installs if bundle not in failed]
            if not missing:
                break
            failed |= {bundle: error for bundle in missing if (error := self._ensure(bundle))}
        return failed

    def _ensure(self, bundle: Bundle) -> str | None:
        with self._guard:
            lock = self._locks[bundle]
        with lock:
            if not bundle.installed and bundle not in self._errors:
                self._install(bundle)
            return self._errors.get(bundle)

    def _install(self, bundle: Bundle) -> None:
        def say(text: str, *, finished: bool = False) -> None:
            self._emit(InstallProgressed(name=bundle.name, text=text, finished=finished))

        started = time.monotonic()
        say("installing from conda-forge")
        try:
            conda.install(bundle, say, self._stop)
        except HostError as error:
            self._errors[bundle] = str(error)
            say("could not be installed", finished=True)
        else:
            say(f"installed in {time.monotonic() - started:.0f} s", finished=True)
