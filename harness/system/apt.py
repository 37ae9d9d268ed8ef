"""Downloads from the host's Debian mirror, with no root and no change to the host."""

import re
import shutil
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import Self

from harness.model.errors import HostError
from harness.system import process
from harness.system.scratch import scratch_folder

_SETTINGS = Path("/etc/apt")
_KIND = re.compile(r"^(Types: *)?deb\b(?!-)", re.MULTILINE)


class Apt:
    """With `sources`, it offers source packages in place of built ones."""

    def __init__(self, stop: Event, *, sources: bool = False) -> None:
        self._stop = stop
        self._sources = sources
        self._held = ExitStack()
        self._folder = self._held.enter_context(scratch_folder())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @staticmethod
    def is_here() -> bool:
        return bool(shutil.which("apt-get"))

    def get(self, *arguments: str, into: Path) -> None:
        outcome = process.run([*self._command, *arguments], cwd=into, stop=self._stop)
        if not outcome.ok:
            said = outcome.last_line
            raise HostError(f"apt-get {' '.join(arguments)} failed ({said}). Check the network.")

    @cached_property
    def _command(self) -> list[str]:
        """With lists of its own, since the host's may be old or absent."""
        for name in ("lists/partial", "parts"):
            (self._folder / name).mkdir(parents=True)
        options = {"State::Lists": self._folder / "lists", "Cache": self._folder}
        if self._sources:
            for file in (*_SETTINGS.glob("sources.list"), *_SETTINGS.glob("sources.list.d/*")):
                text = _KIND.sub(r"\g<0>-src", file.read_text())
                (self._folder / "parts" / file.name).write_text(text)
            options |= {"Etc::SourceParts": self._folder / "parts", "Etc::SourceList": Path("-")}
        command = ["apt-get", "-qq", *(f"-oDir::{name}={path}" for name, path in options.items())]
        # One list that cannot be had is no reason to stop.
        process.run([*command, "update"], stop=self._stop)
        return command
