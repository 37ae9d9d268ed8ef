"""Defines what a stage is given, and what it returns."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from harness.cache.download_guard import DownloadGuard
from harness.cmake import (
    BuildObserver,
    BuildResources,
    CellConfigurator,
    CMakeCodeModel,
    SharedSources,
)
from harness.model import events
from harness.model.matrix import Cell, InferredSetting, PytestSuite
from harness.model.results import CellStatus, GpuDevice
from harness.pipeline.built_cell import BuiltCell
from harness.pipeline.context import ProjectWorkspace, RunContext
from harness.pipeline.stage_results import StageResults
from harness.results import BinaryProgress, cell_logs, clear_artifacts, save_artifact
from harness.scheduler.wait_clock import WaitClock
from harness.toolchains import BuildConfig, CompilerIdentity

_PROGRESS_SECONDS = 0.5


class CellOutcome(NamedTuple):
    """The status that a stage gives its cell, and the reason for it."""

    status: CellStatus
    reason: str | None = None
    log: str | None = None
    """This is the name of the log that holds the reason, such as `configure`."""
    is_final: bool = True
    """If false, the remaining stages still run."""


HANDED_OVER = CellOutcome(CellStatus.READY)
"""Another machine will run the remaining stages, and report the cell's status."""


class ResultsBeforeResume(NamedTuple):
    """The results that a cell's tests had before an interruption, and the build that gave them."""

    build: events.BuildSaved
    binaries: Mapping[str, BinaryProgress]


class CellRun:
    """One cell on its way through the stages, with what earlier stages left for later ones."""

    toolchain: BuildConfig
    """`install` sets this to the cell's settings, before any dependency is built."""
    compilers: Sequence[CompilerIdentity]
    """`install` sets this."""
    settings: BuildConfig
    """`dependencies` sets this to the toolchain plus the locations of the dependencies."""
    configurator: CellConfigurator
    """`configure` sets this, even if CMake fails."""
    model: CMakeCodeModel
    """`configure` sets this."""
    goals: Sequence[str]
    """`configure` sets this to the targets to build."""
    suites: Sequence[PytestSuite]
    """`audit` sets this to the Python suites to run."""

    def __init__(
        self,
        cell: Cell,
        context: RunContext,
        workspace: ProjectWorkspace | None = None,
        prior: ResultsBeforeResume | None = None,
    ) -> None:
        self.id, self.cell, self.context, self.prior = cell.id, cell, context, prior
        self.may_install = not (workspace and workspace.offline)
        """If false, no stage may install a program that this host lacks."""
        self.may_share_files = True
        """If false, the cell gets its own copy of every source file."""
        self.held = ExitStack()
        """This holds the locks and services that last until the cell ends."""
        self.clock = WaitClock()
        self._workspace = workspace
        self._start()
        self._keep_only_tests_of_prior()

    def _keep_only_tests_of_prior(self) -> None:
        """Void what checks and steps gave before the interruption, since they all run again."""
        if not self.prior:
            return
        binaries = dict(self.prior.binaries)
        for name, progress in self.prior.binaries.items():
            if any(r and r.stage for r in (*progress.final.values(), *progress.owed.values())):
                del binaries[name]
                self._forget(name)
        self.prior = self.prior._replace(binaries=binaries)

    def _forget(self, binary: str) -> None:
        self.context.emit(events.CasesListed(cell=self.id, binary=binary, cases=(), afresh=True))

    def _start(self) -> None:
        self.shared: SharedSources | None = None
        """`configure` sets this, if the cell shares source files with other cells."""
        self.download_guard: DownloadGuard | None = None
        """`dependencies` sets this under `--offline`."""
        self.built: BuiltCell | None = None
        """`build` or `unpack` sets this to all that the tests need."""
        self.devices: tuple[GpuDevice, ...] = ()
        """`test` sets this to the GPUs that can run the cell's code."""
        self.stage_results = StageResults(self.id, self.context.emit)
        self.outcome = CellOutcome(CellStatus.INTERRUPTED, "no stage gave the cell a status")
        self.failed_installs: list[str] = []
        self.last_progress = 0.0
        self._notes: set[str] = set()
        self._has_begun = False

    @property
    def workspace(self) -> ProjectWorkspace:
        """Return the project that the cell is built from."""
        assert self._workspace, "a cell from an archive has no sources to build"
        return self._workspace

    @property
    def guard_variables(self) -> Mapping[str, str]:
        """Return the variables that keep a configure or a build offline. Tests do not get them."""
        return self.download_guard.variables if self.download_guard else {}

    @property
    def build_resources(self) -> BuildResources:
        """Return what the run's builds share, with the variables that keep this cell offline."""
        if not (guard := self.download_guard):
            return self.context.build_resources
        return replace(
            self.context.build_resources,
            variables=guard.variables,
            was_refused_a_download=lambda: bool(guard.refused()),
        )

    @property
    def was_configured_here(self) -> bool:
        """Return whether the cell has its `configurator`, which one from an archive does not."""
        return "goals" in vars(self)

    def begin(self, stage: str) -> None:
        """Record that the cell starts a stage, or a wait. This ends the one before."""
        self.record_waits()
        self._has_begun = True
        self.context.emit(events.StageStarted(cell=self.id, stage=stage))

    def waits_for_tree(self) -> None:
        """Record that the cell waits for another process to release its build tree."""
        self.begin("wait for a build tree that is in use")

    def record_waits(self) -> None:
        """Record the waits of the stage that ends. A cell's time starts with its first stage."""
        if (waits := self.clock.collect()) and self._has_begun:
            self.context.emit(events.WaitsRecorded(cell=self.id, waits=waits))

    def note(self, text: str) -> None:
        """Add a note to the cell's result, once."""
        if text not in self._notes:
            self._notes.add(text)
            self.context.emit(events.CellNoteAdded(cell=self.id, text=text))

    def record_inference(self, inference: InferredSetting) -> None:
        """Record a setting that the harness worked out for itself."""
        self.context.emit(events.SettingInferred(cell=self.id, inference=inference))

    def log(self, name: str) -> AbstractContextManager[Callable[[str], None]]:
        """Open one of the cell's logs, and yield a function that writes a line to it."""
        return self.context.directory.log(self.id, name)

    def hand_back(self, name: str, content: bytes) -> None:
        """Keep a file in the run directory, on whichever machine the run was started.

        Unlike a log, the file is kept as it is, with no secret redacted.
        """
        save_artifact(self.context.directory.path, self.id, name, content)

    def observer(self, stage: str, log: Callable[[str], None]) -> BuildObserver:
        """Return the callbacks through which a build reports as a stage of this cell."""
        started = partial(self.begin, stage)
        return BuildObserver(log=log, note=self.note, started=started, progress=self._progress)

    def discard_prior_results(self, why: str = "") -> None:
        """Void the results from before the interruption, so that every case runs again."""
        prior, self.prior = self.prior, None
        for name in prior.binaries if prior else ():
            self._forget(name)
            if why:
                self.note(f"{why}, so all of the cell's cases ran again")

    def void(self, reason: str) -> None:
        """Void all that the cell has done so far, so that it can go through its stages again."""
        self.held.close()
        self.prior = None
        self.context.targets.pop(self.id, None)
        self.context.emit(events.CellReset(cell=self.id, reason=reason))
        for log in cell_logs(self.context.directory.path, self.id):
            log.unlink()
        clear_artifacts(self.context.directory.path, self.id)
        for result_of_stage in CellRun.__annotations__:
            vars(self).pop(result_of_stage, None)
        self._start()

    def on_red(self) -> None:
        """Stop the run under --fail-fast, unless another cell's write may explain the failure."""
        fail_fast = self.context.options.policy.fail_fast
        if not (fail_fast and self.shared and self.shared.has_changes()):
            self.context.on_red()

    def _progress(self, done: int, total: int) -> None:
        if time.monotonic() - self.last_progress > _PROGRESS_SECONDS:
            self.last_progress = time.monotonic()
            self.context.emit(events.BuildProgressed(cell=self.id, done=done, total=total))


Stage = Callable[[CellRun], CellOutcome | None]
"""A stage returns an outcome if it has something to say of the cell's status."""
