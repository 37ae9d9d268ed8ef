"""Takes one cell through its stages."""

import re
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness.cmake import fileapi
from harness.cmake.audit import audit
from harness.cmake.build import Built, build
from harness.cmake.configure import configure
from harness.cmake.fileapi import Configured
from harness.cmake.tree import Tree, default_work_folder
from harness.engine.cell_tests import run_tests
from harness.engine.context import Context
from harness.model import events
from harness.model.errors import HostError, Stopped
from harness.model.matrix import Cell
from harness.model.results import RED, Status
from harness.system import locks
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
        self._notes: set[str] = set()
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
        if end.status in RED:
            self._context.on_red()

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
        options = self._context.options
        if not options.build_only and not (built.error and options.policy.fail_fast):
            end = self._test(tree, project, built, recipe)
        return _Ended(Status.BUILD_FAILED, built.error, "build") if built.error else end

    def _begin(self, stage: str) -> None:
        self._context.emit(events.StageStarted(cell=self._cell.id, stage=stage))

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self._context.emit(events.Noted(cell=self._cell.id, text=text))

    def _hold(self, lock: Path, held: ExitStack) -> None:
        waiting = partial(self._begin, "wait for a build tree that is in use")
        held.enter_context(locks.hold(lock, self._context.stop, on_wait=waiting))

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
        self._begin("test")
        return _Ended(*run_tests(self._context, tree, project, built, recipe, self._note))
