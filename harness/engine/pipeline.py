"""Takes one cell through its stages."""

import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness.cmake import fileapi
from harness.cmake.audit import audit
from harness.cmake.build import Built, build
from harness.cmake.configure import configure
from harness.cmake.fileapi import Configured
from harness.cmake.tree import Tree, default_work_folder
from harness.engine.context import Context
from harness.matrix.rules import case_settings
from harness.model import events
from harness.model.architectures import cuda_architectures
from harness.model.errors import HostError, Stopped
from harness.model.matrix import Cell
from harness.model.results import (
    FAILING,
    NO_MATCH,
    NOT_EXERCISED,
    CaseResult,
    Cause,
    Device,
    Status,
    counted,
)
from harness.system import locks
from harness.testing import ctest
from harness.testing.discover import discover
from harness.testing.launch import Launcher, inheritable
from harness.testing.runner import Runner
from harness.toolchains.recipe import Recipe, resolve

_PROGRESS_SECONDS = 0.5


class _Ended(Exception):
    """The cell goes no further."""

    def __init__(self, status: Status, reason: str | None, stage: str | None = None) -> None:
        self.status, self.reason, self.stage = status, reason, stage


class Pipeline:
    def __init__(self, cell: Cell, context: Context) -> None:
        self._cell = cell
        self._context = context
        self._failed_installs: list[str] = []
        self._last_progress = 0.0

    def run(self) -> None:
        """Emits the cell's end, unless the run stops first. No fault of one cell leaves here."""
        try:
            with ExitStack() as held:
                end = self._stages(held)
        except _Ended as early:
            end = early
        except Stopped:
            return
        except (HostError, OSError) as error:
            message = str(HostError.from_os(error) if isinstance(error, OSError) else error)
            self._context.emit(events.HostFailed(message=message))
            end = _Ended(Status.INTERRUPTED, message)
        cell = self._cell.id
        log = self._context.folder.log_name(cell, end.stage) if end.stage else None
        finished = events.CellFinished(cell=cell, status=end.status, reason=end.reason, log=log)
        self._context.emit(finished)

    def _stages(self, held: ExitStack) -> _Ended:
        recipe = self._install()
        source = self._context.matrix.project.source
        tree = Tree(source=source, build=self._context.work / self._cell.id, variables=recipe.env)
        self._hold(tree.lock, held)
        project = self._configure(tree, recipe)
        self._audit(tree, project, recipe)
        self._claim_strays(tree, project, held)
        built = self._build(tree, project, recipe)
        end = _Ended(Status.BUILT, "tests were not asked for")
        if not self._context.options.build_only:
            end = self._test(tree, project, built, recipe)
        return _Ended(Status.BUILD_FAILED, built.error, "build") if built.error else end

    def _begin(self, stage: str) -> None:
        self._context.emit(events.StageStarted(cell=self._cell.id, stage=stage))

    def _note(self, text: str) -> None:
        self._context.emit(events.Noted(cell=self._cell.id, text=text))

    def _hold(self, lock: Path, held: ExitStack) -> None:
        waiting = partial(self._begin, "wait for a build tree that is in use")
        held.enter_context(locks.hold([lock], self._context.stop, on_wait=waiting))

    def _install(self) -> Recipe:
        """Installs what the cell lacks, and plans it again with the real programs."""
        context = self._context
        for bundle, error in context.installs.provide(self._cell).items():
            if not bundle.optional:
                context.emit(events.HostFailed(message=error))
                raise _Ended(Status.UNAVAILABLE, error)
            self._failed_installs.append(error)
            self._note(f"{bundle.name} could not be installed, so the cell went without")
        settled = resolve(context.matrix, self._cell, context.host)
        context.emit(events.CellPlanned(planned=settled.planned))
        if not settled.recipe:
            raise _Ended(settled.planned.status, settled.planned.reason)
        return settled.recipe

    def _excuse(self, error: str, recipe: Recipe, stage: str) -> None:
        """Ends the cell as unavailable if the error is the host's lack, not the project's fault."""
        shown = [lack for lack in recipe.lacks if re.search(lack.pattern, error)]
        if certain := [lack for lack in shown if lack.certain]:
            for failure in self._failed_installs:
                self._context.emit(events.HostFailed(message=failure))
            raise _Ended(Status.UNAVAILABLE, certain[0].reason, stage)
        for lack in shown:
            self._note(lack.reason)

    def _configure(self, tree: Tree, recipe: Recipe) -> Configured:
        context = self._context
        with context.slots.hold(), context.folder.log(self._cell.id, "configure") as log:
            self._begin("configure")
            error = configure(tree, recipe, log=log, note=self._note, stop=context.stop)
        if error:
            self._excuse(error, recipe, "configure")
            raise _Ended(Status.CONFIGURE_FAILED, error, "configure")
        return fileapi.read(tree)

    def _audit(self, tree: Tree, project: Configured, recipe: Recipe) -> None:
        for deviation in audit(tree, project, recipe):
            if deviation.fatal:
                raise _Ended(Status.MISMATCH, deviation.text, "configure")
            self._note(deviation.text)

    def _claim_strays(self, tree: Tree, project: Configured, held: ExitStack) -> None:
        """Where a project links outside its build tree, every cell links to the same files.

        Such cells take turns and link afresh, or one would test what another had built.
        """
        artifacts = (target.artifact for target in project.targets.values())
        if strays := [path for path in artifacts if path and not path.is_relative_to(tree.build)]:
            self._note(f"it builds into {strays[0].parent}, so its cells take turns")
            self._hold(default_work_folder(tree.source) / "outputs.lock", held)
            for path in strays:
                path.unlink(missing_ok=True)

    def _build(self, tree: Tree, project: Configured, recipe: Recipe) -> Built:
        context = self._context
        with context.slots.hold(), context.folder.log(self._cell.id, "build") as log:
            self._begin("build")
            built = build(
                tree,
                context.matrix.project.targets,
                project.executables(),
                makeflags=context.slots.makeflags,
                log=log,
                progress=self._progress,
                stop=context.stop,
            )
        if built.error:
            self._excuse(built.error, recipe, "build")
        return built

    def _progress(self, done: int, total: int) -> None:
        if time.monotonic() - self._last_progress > _PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            self._context.emit(events.BuildProgressed(cell=self._cell.id, done=done, total=total))

    def _test(self, tree: Tree, project: Configured, built: Built, recipe: Recipe) -> _Ended:
        context = self._context
        self._begin("test")
        devices = self._suitable_devices()
        runner = Runner(
            cell=self._cell.id,
            launcher=Launcher(
                env=tree.env_over(inheritable(os.environ)),
                devices=devices,
                timeout=context.options.timeout,
                slots=context.slots,
                stop=context.stop,
            ),
            rule_for=partial(case_settings, context.matrix, recipe.facts),
            globs=context.options.filter,
            why_no_device=_why_no_device(self._cell, context.devices, devices or ()),
            cpu_workers=context.cpu_workers,
            gpu_workers=context.gpu_workers,
            emit=context.emit,
        )
        try:
            with context.slots.hold():
                registered = ctest.registered_tests(tree, project.config, context.stop)
                found = discover(registered, project, built)
            for note in found.notes:
                self._note(note)
            return _conclusion(runner.run(found.binaries), filtered=bool(context.options.filter))
        except ctest.BadRegistration as error:
            return _Ended(Status.FAILED, str(error))

    def _suitable_devices(self) -> tuple[Device, ...] | None:
        if self._cell.backend_kind == "cpu":
            return None
        built_for = cuda_architectures(self._cell.value("backend"))
        devices = tuple(
            device
            for device in self._context.devices
            if any(architecture.runs_on(device.capability) for architecture in built_for)
        )
        self._context.emit(events.DevicesFound(cell=self._cell.id, devices=devices))
        return devices


def _why_no_device(cell: Cell, visible: Sequence[Device], suitable: Sequence[Device]) -> str:
    if suitable:
        return f"this host has {len(suitable)}"
    if visible:
        names = ", ".join(dict.fromkeys(f"{d.name} (sm{d.capability})" for d in visible))
        return f"{names} cannot run {cell.value('backend')}"
    return "none is visible on this host"


def _conclusion(results: Sequence[CaseResult], *, filtered: bool) -> _Ended:
    if red := Counter(result.verdict for result in results if result.verdict in FAILING):
        parts = (f"{counted(n, 'case')} {verdict}" for verdict, n in sorted(red.items()))
        return _Ended(Status.FAILED, ", ".join(parts))
    if stranded := [result for result in results if result.cause is Cause.NO_DEVICE]:
        reason = f"{counted(len(stranded), 'case')} did not run: each {stranded[0].message}"
        return _Ended(Status.BUILT, reason)
    if not results:
        reason = NO_MATCH if filtered else "no test was found"
        return _Ended(Status.BUILT, reason)
    if all(result.verdict in NOT_EXERCISED for result in results):
        return _Ended(Status.BUILT, "no case ran")
    return _Ended(Status.PASSED, None)
