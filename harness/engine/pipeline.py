"""Takes one cell through its stages."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from harness.cmake import additions, dependencies, environment, left_out
from harness.cmake.audit import audit, audit_nested
from harness.cmake.build import Built, Observer
from harness.cmake.deviations import Deviation
from harness.cmake.device_use import needs_a_gpu_backend
from harness.cmake.fileapi import Configured
from harness.cmake.preparation import Preparation
from harness.cmake.rebuilding import CellBuild
from harness.cmake.sources import read_sources
from harness.cmake.tree import Tree, occupy
from harness.engine import kit, outside_data, standing
from harness.engine.context import Context
from harness.engine.course import Course, Ended
from harness.matrix.selectors import matches
from harness.model import events
from harness.model.matrix import Cell, Inference, PytestSuite
from harness.model.results import Status
from harness.record.case_results import Progress
from harness.system import cache_layout, locks, usage
from harness.system.files import digest
from harness.system.waiting import awaited
from harness.testing import suites
from harness.testing.resuming import mark_writers
from harness.toolchains import python
from harness.toolchains.identity import CompilerIdentity
from harness.toolchains.recipe import Recipe
from harness.toolchains.resolution import resolve

_PROGRESS_SECONDS = 0.5


def host_code(cell: Cell) -> tuple[str, ...]:
    """Cells that agree in this may compile many of their sources alike."""
    return tuple(map(cell.value, ("compiler", "std", "config", "sanitizer", "stdlib")))


class Earlier(NamedTuple):
    """What a cell's tests had shown before the run was interrupted, and of which build."""

    kept: events.KitKept
    binaries: Mapping[str, Progress]


class Pipeline(Course):
    def __init__(
        self, cell: Cell, context: Context, *, tests: bool, earlier: Earlier | None = None
    ) -> None:
        super().__init__(cell.id, context)
        self._cell = cell
        self._context = context
        self._tests = tests
        self._earlier = earlier
        self._failed_installs: list[str] = []
        self._last_progress = 0.0

    def _stages(self, held: ExitStack) -> Ended:
        try:
            equipped = self._built_kit(held)
        except Ended:
            self._void_earlier_results()
            raise
        return self._test(equipped, wanted=self._tests)

    def _built_kit(self, held: ExitStack) -> kit.Kit:
        context, resolved = self._context, self._install(held)
        compilers = context.identities.of(resolved)
        recipe = resolved.plus(additions.shared_fetches(context.sources.survey, held, context.stop))
        recipe.start_services(held, context.stop)
        recipe = self._with_dependencies(recipe, compilers, held)
        occupy(home := context.work / self.id, held, context.stop, self._waiting)
        if self._earlier:
            mark_writers(self._earlier.binaries, home)
        kit.forget(home)
        cell = Preparation(home, context.sources, recipe, compilers)
        project = self._configure(cell)
        cell.lead_to_dlls(project)
        goals, python_suites = self._goals(cell, project), self._suites(cell, project)
        self._audit(audit, cell, project)
        context.targets[self.id] = {t.name for t in project.targets.values() if t.units}
        if context.options.configure_only:
            raise Ended(Status.BUILT, "it was only configured")
        self._claim_strays(cell.tree, project, held)
        built = self._build(cell, build := CellBuild(cell, project, goals))
        if built.error:
            self._tell_unbuilt(built, project, python_suites, recipe)
        self._audit(audit_nested, cell, project)
        toolchain = standing.toolchain_digest(resolved, compilers)
        fingerprint = digest([toolchain, build.checkpoint.products, self._sources_in_place()])
        equipped = kit.assemble(context.matrix, cell, project, built, python_suites, fingerprint)
        kit.keep(equipped)
        self._recall(fingerprint, build)
        context.emit(
            events.KitKept(
                cell=self.id,
                home=str(home),
                seal=equipped.seal,
                fingerprint=fingerprint,
                targets=tuple(sorted(context.targets[self.id])),
                checkpoint=build.checkpoint.id,
                toolchain=toolchain,
                environment=environment.remember(),
                outside_data=outside_data.named_paths(equipped, context.sources.snapshot),
            )
        )
        return equipped

    def _tell_unbuilt(
        self, built: Built, project: Configured, suites: Sequence[PytestSuite], recipe: Recipe
    ) -> None:
        """Record the programs that a failed build lacks. No Python suite runs after one."""
        executables = project.executables()
        unbuilt = tuple(executables[path].name for path in sorted(built.unbuilt))
        never_ran = tuple(s.name for s in suites if self._tests and matches(s.when, recipe.facts))
        self._context.emit(
            events.BuildFellShort(cell=self.id, unbuilt=unbuilt, never_ran=never_ran)
        )

    def _sources_in_place(self) -> str:
        """Return a digest of sources that the cell builds in, and that the run may have changed."""
        project, work = self._context.matrix.project, self._context.work
        return read_sources(project, [work]).snapshot.digest() if project.in_place else ""

    def _recall(self, fingerprint: str, build: CellBuild) -> None:
        """Take over an interrupted run's results, if they are results of these same programs."""
        if not (earlier := self._earlier):
            return
        snapshot = self._context.sources.snapshot
        files = [
            *build.files_made(build.checkpoint),
            *(snapshot.top / n for n in snapshot.contents),
        ]
        if earlier.kept.fingerprint != fingerprint:
            self._void_earlier_results("its toolchain or what it builds has changed")
        elif standing.may_read_a_changed_variable(earlier.kept, files):
            self._void_earlier_results("the environment has changed")
        else:
            self._so_far = earlier.binaries

    def _void_earlier_results(self, why: str = "") -> None:
        for name in self._earlier.binaries if self._earlier else ():
            self._context.emit(events.CasesListed(cell=self.id, binary=name, cases=(), afresh=True))
            if why:
                self._note(f"{why}, so all of its cases ran again")

    def _infer(self, inference: Inference) -> None:
        self._context.emit(events.Inferred(cell=self.id, inference=inference))

    def _waiting(self) -> None:
        self._begin("wait for a build tree that is in use")

    def _observer(self, stage: str, log: Callable[[str], None]) -> Observer:
        started = partial(self._begin, stage)
        return Observer(log=log, note=self._note, started=started, progress=self._progress)

    def _progress(self, done: int, total: int) -> None:
        if time.monotonic() - self._last_progress > _PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            self._context.emit(events.BuildProgressed(cell=self.id, done=done, total=total))

    def _install(self, held: ExitStack) -> Recipe:
        """Installs what the cell lacks, and plans it again with the real programs."""
        context = self._context
        for install, error in context.installs.provide(self._cell).items():
            if not install.optional:
                context.emit(events.HostFailed(message=error))
                raise Ended(Status.UNAVAILABLE, error)
            self._failed_installs.append(error)
            self._note(f"{install.name} could not be installed, so the cell went without")
        settled = resolve(context.matrix, self._cell, context.host)
        context.emit(events.CellPlanned(planned=settled.planned))
        if not settled.recipe:
            raise Ended(settled.planned.status, settled.planned.reason)
        return settled.recipe

    def _with_dependencies(
        self, recipe: Recipe, compilers: Sequence[CompilerIdentity], held: ExitStack
    ) -> Recipe:
        if not dependencies.needed(recipe):
            return recipe
        context = self._context
        log = held.enter_context(context.folder.log(self.id, "dependencies"))
        observer = partial(self._observer, log=log)
        try:
            return dependencies.provide(recipe, compilers, held, context.workshop, observer)
        except dependencies.DependencyFailed as error:
            self._excuse(str(error), recipe, "dependencies")
            raise Ended(Status.BUILD_FAILED, str(error), "dependencies") from None

    def _excuse(self, error: str, recipe: Recipe, stage: str) -> None:
        """Ends the cell as unavailable if the error is the host's lack, not the project's fault."""
        shown = recipe.lacks_shown_by(error)
        if certain := [lack for lack in shown if lack.certain]:
            reason, failures = certain[0].reason, self._failed_installs
            if certain[0].is_failure:
                failures = [reason := f"{certain[0].quoted_from(error)}. {reason}"]
            for failure in failures:
                self._context.emit(events.HostFailed(message=failure))
            raise Ended(Status.UNAVAILABLE, reason, stage)
        for lack in shown:
            self._note(lack.reason)

    def _configure(self, cell: Preparation) -> Configured:
        context = self._context
        variables = {"MAX_JOBS": cell.recipe.env.get("MAX_JOBS", str(context.workshop.share()))}
        variables |= additions.fetch_variables(context.id, offline=context.offline)
        with context.slots.hold(), context.folder.log(self.id, "configure") as log:
            self._begin("configure")
            trusted = context.built.get(cell.tree.home)
            outcome = cell.configure(variables, log, context.stop, trusted=trusted)
        for inference in cell.inferred:
            self._infer(inference)
        for text in cell.notes:
            self._note(text)
        if isinstance(outcome, Configured):
            return outcome
        if reason := needs_a_gpu_backend(outcome, self._cell, cell.survey):
            raise Ended(Status.MISMATCH, reason, "configure")
        self._excuse(outcome, cell.recipe, "configure")
        raise Ended(Status.CONFIGURE_FAILED, outcome, "configure")

    def _audit(
        self, check: Callable[..., list[Deviation]], cell: Preparation, project: Configured
    ) -> None:
        for deviation in check(cell.tree, project, cell.recipe, cell.survey, cell.owner):
            if deviation.fatal:
                raise Ended(Status.MISMATCH, deviation.text, "configure")
            self._note(deviation.text)

    def _goals(self, cell: Preparation, project: Configured) -> Sequence[str]:
        if given := self._context.matrix.project.targets:
            return given
        goals = ("all", *left_out.test_targets(cell.tree, project, cell.owner))
        if goals[1:]:
            self._infer(
                Inference(key="targets", value=goals, reason="`all` leaves these tests out")
            )
        return goals

    def _suites(self, cell: Preparation, project: Configured) -> Sequence[PytestSuite]:
        context, interpreter = self._context, self._context.matrix.project.python
        if context.matrix.pytest is not None or not interpreter:
            return context.matrix.pytest or ()
        if not (suite := suites.infer(context.sources, cell, project)):
            return ()
        if not python.find_package(interpreter, "pytest", context.host):
            self._note(f"the tests in {suite.paths[0]} were not run: {interpreter} has no pytest")
            return ()
        reason = "the project builds a Python module, and these are its tests"
        self._infer(Inference(key="pytest.path", value=suite.paths, reason=reason))
        return (suite,)

    def _claim_strays(self, tree: Tree, project: Configured, held: ExitStack) -> None:
        """Where a project links outside its cell's folder, every cell links to the same files.

        Such cells take turns and link afresh, or one would test what another had built.
        """
        artifacts = (target.artifact for target in project.targets.values())
        if strays := [path for path in artifacts if path and not path.is_relative_to(tree.home)]:
            self._note(f"it builds into {strays[0].parent}, so its cells take turns")
            lock = cache_layout.outputs_lock(self._context.matrix.project.source)
            held.enter_context(locks.hold(lock, self._context.stop, on_wait=self._waiting))
            for path in strays:
                path.unlink(missing_ok=True)

    def _build(self, cell: Preparation, build: CellBuild) -> Built:
        context, home = self._context, cell.tree.home
        kind = host_code(self._cell) if build.may_share else self.id
        with (
            awaited(context.workshop.crowd.after_first_of_kind(kind)),
            context.folder.log(self.id, "build") as log,
        ):
            is_trusted = context.built.get(home) == cell.checkpoint.id
            built = build.run(context.workshop, self._observer("build", log), is_trusted=is_trusted)
        context.built[home] = cell.checkpoint.id
        context.emit(
            events.BuildFinished(
                cell=self.id, diagnostics=built.diagnostics, compiled=built.compiled
            )
        )
        if self._last_progress:
            usage.changed(cell.tree.home)
        if built.error:
            self._excuse(built.error, cell.recipe, "build")
        return built
