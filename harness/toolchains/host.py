"""What this host has and may install, as one planning pass sees it."""

import platform
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache
from pathlib import Path

from harness.model.errors import HostError
from harness.system import gpus, probes, process
from harness.system.process import Outcome
from harness.toolchains import conda, hosting
from harness.toolchains.compilers import HostCompilers
from harness.toolchains.conda import Bundle
from harness.toolchains.parts import Install, Lack, Part, Unavailable


class Host:
    def __init__(self, *, offline: bool) -> None:
        self.offline = offline
        self.system = platform.system()
        """Linux, Darwin or Windows."""
        self.compilers = HostCompilers()
        self.libc = hosting.host_libc()
        self.ask = cache(lambda *command: process.ask(command))
        """Runs a question once, however many cells have it."""
        self.nvidia_devices = cache(gpus.visible_devices)
        self.errors: list[str] = []
        """Why conda-forge could not be asked. After one failure it is not asked again."""
        self._offered_version = cache(conda.offered_version)

    def ask_once(self, command: Sequence[str | Path], *, about: Sequence[Path]) -> Outcome:
        """A slow question. A good answer is kept in the cache until one of the files changes."""
        return probes.kept(command, about, lambda: self.ask(*command))

    def as_offline(self) -> "Host":
        """A view that sees only what is installed, and shares the answers of this one."""
        view = copy(self)
        view.offline = True
        return view

    def bundle(
        self,
        *,
        name: str,
        specs: Sequence[str],
        optional: bool = False,
        finish: Callable[[Path], None] | None = None,
    ) -> Bundle:
        return Bundle(name=name, specs=tuple(specs), optional=optional, finish=finish)

    def offer(self, bundle: Bundle, remedy: str) -> str:
        """The version that installing would give. Raises Unavailable if it cannot be had."""
        missing = f"{bundle.name} is not on this host"
        if self.offline:
            raise Unavailable(f"{missing}. Run without --offline to install it, or {remedy}.")
        try:
            if not self.errors and (version := self._offered_version(bundle)):
                return version
        except HostError as error:
            self.errors.append(str(error))
        why = "could not be reached" if self.errors else "has no such version"
        raise Unavailable(f"{missing}, and conda-forge {why}. Choose another, or {remedy}.")

    def pending(self, bundle: Install, *, pattern: str, remedy: str) -> Part:
        """The part of an optional bundle that is not installed yet."""
        if not self.offline:
            return Part(installs=(bundle,))
        reason = (
            f"the project needs {bundle.name}, which is not on this host. "
            f"Run with a network and without --offline to install it, or {remedy}."
        )
        return Part(lacks=(Lack(pattern=pattern, reason=reason),))
