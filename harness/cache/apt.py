"""Downloads packages from the host's Debian mirror, without root and without changing the host."""

import re
import shutil
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from threading import Event

from harness.model.errors import HostError
from harness.system import process
from harness.system.tempdirs import scratch_dir

_APT_CONFIG = Path("/etc/apt")
_BINARY_SOURCE_TYPE = re.compile(r"^(Types: *)?deb\b(?!-)", re.MULTILINE)


class AptClient(ExitStack):
    """Runs apt-get with private package lists. With `sources`, it lists source packages instead."""

    def __init__(self, stop: Event, *, sources: bool = False) -> None:
        super().__init__()
        self._stop, self._sources = stop, sources
        self._directory = self.enter_context(scratch_dir())

    @staticmethod
    def is_available() -> bool:
        """Tell whether this host has apt-get."""
        return bool(shutil.which("apt-get"))

    def get(self, *arguments: str, into: Path) -> None:
        """Run apt-get with these arguments in the directory `into`. Raise HostError if it fails."""
        outcome = process.run_process([*self._command, *arguments], cwd=into, stop=self._stop)
        if not outcome.ok:
            cause = outcome.last_line
            raise HostError(f"apt-get {' '.join(arguments)} failed ({cause}). Check the network.")

    @cached_property
    def _command(self) -> list[str]:
        """Fetch private package lists, and return the apt-get command that uses them.

        The host's own lists may be old or absent.
        """
        for name in ("lists/partial", "parts"):
            (self._directory / name).mkdir(parents=True)
        options = {"State::Lists": self._directory / "lists", "Cache": self._directory}
        if self._sources:
            for file in (*_APT_CONFIG.glob("sources.list"), *_APT_CONFIG.glob("sources.list.d/*")):
                text = _BINARY_SOURCE_TYPE.sub(r"\g<0>-src", file.read_text())
                (self._directory / "parts" / file.name).write_text(text)
            options |= {"Etc::SourceParts": self._directory / "parts", "Etc::SourceList": Path("-")}
        command = ["apt-get", "-qq", *(f"-oDir::{name}={path}" for name, path in options.items())]
        # The result is ignored, since the package may be in a list that was fetched.
        process.run_process([*command, "update"], stop=self._stop)
        return command
