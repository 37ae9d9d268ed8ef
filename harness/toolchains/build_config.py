"""Everything that a cell's build needs on this host."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from threading import Event

from harness.matrix import CellFacts
from harness.model.matrix import Cell, OverrideRule
from harness.toolchains import precedence
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.settings import BuildSettings, Install, MissingDependencyHint


@dataclass(frozen=True, kw_only=True)
class BuildConfig:
    """Complete once `installs` is empty. Until then, resolve the cell again after installing."""

    cell: Cell
    """Its backend has the architectures that are really built."""
    compiler: Compiler
    std: int | None
    facts: CellFacts
    settings: OverrideRule
    """What the matrix itself adds."""
    parts: tuple[BuildSettings, ...]
    preset: OverrideRule

    def plus(self, *parts: BuildSettings) -> "BuildConfig":
        return replace(self, parts=(*self.parts, *parts))

    @property
    def on_host(self) -> "BuildConfig":
        """Without what the backend adds."""
        return replace(self, parts=tuple(part for part in self.parts if not part.of_backend))

    @cached_property
    def defines(self) -> Mapping[str, str]:
        return precedence.defines(self.preset, self.parts, self.settings)

    @cached_property
    def env(self) -> Mapping[str, str]:
        return precedence.environment(self.preset, self.parts, self.settings)

    @property
    def installs(self) -> list[Install]:
        return [install for part in self.parts for install in part.installs]

    @property
    def cannot_run(self) -> str:
        return next((part.cannot_run for part in self.parts if part.cannot_run), "")

    @property
    def ccache(self) -> Path | None:
        return next((part.ccache for part in self.parts if part.ccache), None)

    def hints_shown_by(self, error: str) -> list[MissingDependencyHint]:
        return [
            lack for part in self.parts for lack in part.lacks if re.search(lack.pattern, error)
        ]

    def start_services(self, held: ExitStack, stop: Event) -> None:
        for service in (each for part in self.parts for each in part.services):
            held.enter_context(service(stop))
