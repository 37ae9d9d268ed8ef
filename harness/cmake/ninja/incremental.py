"""Builds a configured cell from its first step, unless it can show that nothing would differ."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from msgspec import structs

from harness.cache import layout
from harness.cmake.configure.incremental import CellConfigurator
from harness.cmake.introspect.build_graph import BuildGraph
from harness.cmake.introspect.fileapi import CMakeCodeModel
from harness.cmake.make import obstacles
from harness.cmake.make.run import MakeBuild
from harness.cmake.msbuild.run import MSBuildBuild
from harness.cmake.native_build import (
    BuildObserver,
    BuildResources,
    BuildResult,
    NativeBuild,
    usable_programs,
)
from harness.cmake.ninja import launchers
from harness.cmake.ninja.compile_order import CompileOrder
from harness.cmake.ninja.kept_objects import KeptObjectRestorer
from harness.cmake.ninja.run import NinjaBuild
from harness.cmake.ninja.wrapper import wrapper_manifest
from harness.cmake.reuse import products
from harness.cmake.reuse.build_inputs import BuildInputs
from harness.cmake.reuse.checkpoint import BUILT, BuildTreeCheckpoint
from harness.cmake.reuse.outside_files import FileStates, UnknownInputs
from harness.system.files import digest
from harness.system.verbose import VERBOSE_LOG, log_decision
from harness.toolchains import MAKEFILES, NINJA


class CellBuilder:
    """The build step of one cell, which runs the build tool only if an input may have changed.

    `checkpoint` is that of the last call of `run`.
    """

    def __init__(
        self, cell: CellConfigurator, project: CMakeCodeModel, goals: Sequence[str]
    ) -> None:
        self._cell, self._project, self._goals = cell, project, goals
        self._launchers = launchers.CompilerLaunchers(
            cell.tree,
            cell.build_config,
            cell.compilers,
            scans=layout.scans(cell.sources.project.source),
            top=cell.source_copy.directory if cell.source_copy else None,
        )
        self._key = digest([cell.checkpoint.id, goals])
        self._inputs = {"the targets": digest(goals)}
        graph = cache(partial(BuildGraph.of, cell.tree, goals))
        self._kept = KeptObjectRestorer(cell.tree, self._launchers.settings, graph)
        self._order = CompileOrder(cell.tree, cell.sources, graph)
        self._was_wrapped = False
        self.checkpoint = BuildTreeCheckpoint(key="")

    def run(
        self, build_resources: BuildResources, observer: BuildObserver, *, is_trusted: bool
    ) -> BuildResult:
        """Build the goals. `is_trusted` says that this same command has built the tree before."""
        cell, checkpoints = self._cell, self._cell.checkpoints
        build = self._native_build(build_resources, observer)
        last, programs = checkpoints.load(BUILT), self._project.executables()
        if last and is_trusted:
            VERBOSE_LOG.debug("The build tree is reused, because this same command built it.")
            # Triage may have swapped objects, which the build is to link and not to replace.
            checkpoints.restore(last)
            self.checkpoint = last
            return build.run(programs, {})
        why = last and checkpoints.why_outdated(last, self._key, self._inputs)
        if last and not why and not self._launchers.settings.recompile:
            observer.started()
            text = "Nothing that the build reads has changed, so there is no work to do."
            log_decision(observer.log, text)
            checkpoints.restore(last)
            self._save(last)
            fresh = usable_programs(cell.tree, self._goals, programs, failed=())
            return BuildResult(error=None, fresh=frozenset(fresh), diagnostics=last.diagnostics)
        if why:
            log_decision(observer.log, f"Every step is run again, because {why}.")
        else:
            why = "CCACHE_DISABLE or CCACHE_RECACHE is set" if last else "the tree is not built yet"
            VERBOSE_LOG.debug("Every step is run, because %s.", why)
        checkpoints.drop(BUILT)
        checkpoints.restore(cell.checkpoint)
        started = time.time_ns()
        if isinstance(build, NinjaBuild):
            built = self._build_in_a_safe_order(build, started)
            self._kept.save_records()
        else:
            built = self._build_serially_if_need_be(build)
        if not built.error:
            self._launchers.drop_unused()
        self._save(self._take_checkpoint(built, started))
        return built

    def files_made(self, checkpoint: BuildTreeCheckpoint) -> list[Path]:
        """Return the files that the checkpoint shows were made for the tests."""
        top = self._cell.source_copy.directory if self._cell.source_copy else None
        return products.files_made(self._cell.tree, top, checkpoint)

    def compile_timings(self) -> dict[str, tuple[float, float]]:
        """Return the start and the seconds of each object's compile, by its path in the tree."""
        build = self._cell.tree.build
        return {
            Path(path).relative_to(build).as_posix(): timing
            for path, timing in self._launchers.timings().items()
            if Path(path).is_relative_to(build)
        }

    def obstacle_in(self, built: BuildResult) -> obstacles.NinjaObstacle | None:
        """Return what in a failed build suggests that the project only works with Makefiles."""
        if not built.error or self._cell.build_config.generator.kind != NINJA:
            return None
        return obstacles.obstacle_to_building(built, self._cell.tree, self._new_files)

    def _new_files(self) -> list[str]:
        """Return the files that the build has added to the tree or to the source copy."""
        before, now = self._cell.checkpoint, self._cell.checkpoints.take(BUILT, "", {}, {})
        old = {*before.build, *before.source_copy}
        entries = [*now.build.items(), *now.source_copy.items()]
        return [name for name, entry in entries if entry and entry.is_file and name not in old]

    def _native_build(self, resources: BuildResources, observer: BuildObserver) -> NativeBuild:
        common = (self._cell.tree, self._goals, self._launchers, resources, observer)
        generator = self._cell.build_config.generator
        if generator.kind == NINJA:
            return NinjaBuild(*common)
        if generator.kind == MAKEFILES:
            return MakeBuild(*common, generator=generator)
        return MSBuildBuild(*common, config=self._project.config)

    def _build_serially_if_need_be(self, build: NativeBuild) -> BuildResult:
        """Build from the configured tree, and again with one job if its steps may have raced."""
        programs = self._project.executables()
        built = build.run(programs, {})
        is_parallel = build.resources.jobserver.jobs > 1
        if not (built.error and is_parallel and isinstance(build, MakeBuild)):
            return built
        if not (race := obstacles.possible_race(built, self._new_files)):
            return built
        log_decision(build.observer.log, f"The build is repeated with one job, as {race}.")
        self._cell.checkpoints.restore(self._cell.checkpoint)
        built = replace(build, is_serial=True).run(programs, {})
        if not built.error:
            build.observer.note(f"make needs one job here, since {race}")
        return built

    def _build_in_a_safe_order(self, ninja: NinjaBuild, started: int) -> BuildResult:
        """Build from the configured tree, and again in ninja's own order if ours may matter."""
        cell, order, programs = self._cell, self._order, self._project.executables()
        first = ninja if order.must_stay_plain() else replace(ninja, additions=self._additions)
        built = first.run(programs, {})
        made = [target.artifact for target in self._project.targets.values() if target.artifact]
        if not (self._was_wrapped and order.may_have_mattered(built, started, made)):
            order.remember(built, must_stay_plain=False)
            return built
        text = "The build is repeated in ninja's own order, since a dependency may not be declared."
        log_decision(ninja.observer.log, text)
        cell.checkpoints.restore(cell.checkpoint)
        plain = ninja.run(programs, {})
        plain = replace(plain, compiled=built.compiled | plain.compiled)
        order.remember(plain, must_stay_plain=not (built.error and built.error == plain.error))
        return plain

    @contextmanager
    def _additions(self) -> Iterator[bool]:
        """Have ninja restore objects in batches and order the compiles, where either applies."""
        chain, goals = self._order.chain()
        with (
            self._kept.steps() as steps,
            wrapper_manifest(self._cell.tree, [*steps, *chain], goals) as is_wrapped,
        ):
            self._was_wrapped = is_wrapped
            yield is_wrapped

    def _take_checkpoint(self, built: BuildResult, started: int) -> BuildTreeCheckpoint:
        cell = self._cell
        inputs = BuildInputs(cell.tree, self._goals, cell.compilers)
        read: FileStates | UnknownInputs
        try:
            if doubt := cell.checkpoint.unknown or (built.error and "it failed"):
                raise UnknownInputs(doubt)
            if cell.build_config.generator.kind != NINJA:
                raise UnknownInputs("only ninja shows all the commands of a build")
            read = cell.checkpoint.read | inputs.states(self._launchers.scans, started)
        except UnknownInputs as unknown:
            read = unknown
        taken = cell.checkpoints.take(BUILT, self._key, self._inputs, read)
        made = products.digest_of_products(self.files_made(taken), inputs.shared_libraries())
        return structs.replace(taken, diagnostics=built.diagnostics, products=made)

    def _save(self, checkpoint: BuildTreeCheckpoint) -> None:
        self.checkpoint = checkpoint
        self._cell.checkpoints.save(BUILT, checkpoint)
