"""Installs each bundle once per run, however many cells are waiting for it."""

import time
from collections import defaultdict
from threading import Event, Lock

from harness.model.errors import HostError
from harness.model.events import Emit, InstallProgressed
from harness.toolchains import conda
from harness.toolchains.conda import Bundle


class Installs:
    def __init__(self, emit: Emit, stop: Event) -> None:
        self._emit = emit
        self._stop = stop
        self._guard = Lock()
        self._locks: defaultdict[Bundle, Lock] = defaultdict(Lock)
        self._errors: dict[Bundle, str] = {}

    def ensure(self, bundle: Bundle) -> str | None:
        """Returns why the bundle could not be installed, or None once it is there."""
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
