"""The build configuration of a cell, which holds everything that its build needs on this host."""

import re
from collections.abc import Container, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from threading import Event

from harness.matrix import CellFacts
from harness.model.matrix import Cell, OverrideRule
from harness.model.steps import ProjectStep
from harness.toolchains import precedence
from harness.toolchains.build_tools import CMakeGenerator, CMakeRelease, own_cmake
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.settings import BuildSettings, Install, MissingDependencyHint


@dataclass(frozen=True, kw_only=True)
class BuildConfig:
    """The compiler, CMake variables, environment and dependencies with which a cell is built.

    It is complete once `installs` is empty. Until then, install those and resolve the cell again.
    """

    cell: Cell
    """The backend value of this cell names only the architectures that are really built."""
    compiler: Compiler
    std: int | None
    facts: CellFacts
    settings: OverrideRule
    """These settings come from the matrix itself, and take precedence over all others."""
    layers: tuple[BuildSettings, ...]
    """The compiler, the backend and each dependency contribute layers. Later layers win."""
    preset: OverrideRule
    steps: tuple[ProjectStep, ...] = ()

    def plus(self, *layers: BuildSettings) -> "BuildConfig":
        """Return a copy with these layers added last."""
        return replace(self, layers=(*self.layers, *layers))

    @property
    def on_host(self) -> "BuildConfig":
        """Return a copy without the layers that the backend added."""
        return replace(self, layers=tuple(layer for layer in self.layers if not layer.of_backend))

    @cached_property
    def defines(self) -> Mapping[str, str]:
        return precedence.defines(self.preset, self.layers, self.settings)

    @cached_property
    def env(self) -> Mapping[str, str]:
        return precedence.environment(self.preset, self.layers, self.settings)

    @property
    def variables_for_tests(self) -> Mapping[str, str]:
        """Return the variables that tests get besides `env`, in case they compile something."""
        return precedence.variables_for_tests(self.preset, self.layers, self.settings)

    def without_preset_variables(self, names: Container[str]) -> "BuildConfig":
        """Return the config as it would be if the preset did not set these variables."""
        env = {name: value for name, value in self.preset.env.items() if name not in names}
        return replace(self, preset=replace(self.preset, env=env))

    @property
    def installs(self) -> list[Install]:
        """List what has still to be installed before the cell can be built."""
        return [install for layer in self.layers for install in layer.installs]

    @property
    def cannot_run(self) -> str:
        """Say why this host cannot run the cell's programs, or return "" if it can."""
        return next((layer.cannot_run for layer in self.layers if layer.cannot_run), "")

    @property
    def ccache(self) -> Path | None:
        return next((layer.ccache for layer in self.layers if layer.ccache), None)

    @property
    def gcov(self) -> Path | None:
        """Return the gcov or llvm-cov of a cell that measures coverage."""
        return next((layer.gcov for layer in self.layers if layer.gcov), None)

    @property
    def cmake(self) -> CMakeRelease:
        """Return the CMake that configures the cell. Its dependencies use the harness's own."""
        return next((layer.cmake for layer in self.layers if layer.cmake), None) or own_cmake()

    @property
    def generator(self) -> CMakeGenerator:
        """Return the generator that builds the cell. Its dependencies are built with Ninja."""
        return next((layer.generator for layer in self.layers if layer.generator), CMakeGenerator())

    def hints_shown_by(self, error: str) -> list[MissingDependencyHint]:
        """Return the hints whose patterns match this error text."""
        hints = (hint for layer in self.layers for hint in layer.hints)
        return [hint for hint in hints if re.search(hint.pattern, error)]

    def start_services(self, held: ExitStack, stop: Event) -> None:
        """Start the services that the cell needs, and keep them running until `held` closes."""
        for service in (each for layer in self.layers for each in layer.services):
            held.enter_context(service(stop))
