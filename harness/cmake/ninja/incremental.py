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
from harness.cmake.ninja import launchers, run
from harness.cmake.ninja.compile_order import CompileOrder
from harness.cmake.ninja.kept_objects import KeptObjectRestorer
from harness.cmake.ninja.run import BuildObserver, BuildResources, BuildResult, NinjaBuild
from harness.cmake.ninja.wrapper import wrapper_manifest
from harness.cmake.reuse import products
from harness.cmake.reuse.build_inputs import BuildInputs
from harness.cmake.reuse.checkpoint import BUILT, BuildTreeCheckpoint
from harness.cmake.reuse.outside_files import FileStates, UnknownInputs
from harness.system.files import digest
from harness.system.verbose import VERBOSE_LOG, log_decision


class CellBuilder:
    """The build step of one cell, which runs ninja only if an input may have changed.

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
        ninja = NinjaBuild(cell.tree, self._goals, self._launchers, build_resources, observer)
        last, programs = checkpoints.load(BUILT), self._project.executables()
        if last and is_trusted:
            VERBOSE_LOG.debug("The build tree is reused, because this same command built it.")
            # Triage may have swapped objects, which ninja is to link and not to replace.
            checkpoints.restore(last)
            self.checkpoint = last
            return ninja.run(programs, {})
        why = last and checkpoints.why_outdated(last, self._key, self._inputs)
        if last and not why and not self._launchers.settings.recompile:
            observer.started()
            text = "Nothing that the build reads has changed, so there is no work to do."
            log_decision(observer.log, text)
            checkpoints.restore(last)
            self._save(last)
            fresh = run.usable_programs(cell.tree, self._goals, programs, failed=())
            return BuildResult(error=None, fresh=frozenset(fresh), diagnostics=last.diagnostics)
        if why:
            log_decision(observer.log, f"Every step is run again, because {why}.")
        else:
            why = "CCACHE_DISABLE or CCACHE_RECACHE is set" if last else "the tree is not built yet"
            VERBOSE_LOG.debug("Every step is run, because %s.", why)
        checkpoints.drop(BUILT)
        checkpoints.restore(cell.checkpoint)
        started = time.time_ns()
        built = self._build_in_a_safe_order(ninja, started)
        self._kept.save_records()
        if not built.error:
            self._launchers.drop_unused()
        self._save(self._take_checkpoint(built, started))
        return built

    def files_made(self, checkpoint: BuildTreeCheckpoint) -> list[Path]:
        """Return the files that the checkpoint shows were made for the tests."""
        top = self._cell.source_copy.directory if self._cell.source_copy else None
        return products.files_made(self._cell.tree, top, checkpoint)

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
            read = cell.checkpoint.read | inputs.states(self._launchers.scans, started)
        except UnknownInputs as unknown:
            read = unknown
        taken = cell.checkpoints.take(BUILT, self._key, self._inputs, read)
        made = products.digest_of_products(self.files_made(taken), inputs.shared_libraries())
        return structs.replace(taken, diagnostics=built.diagnostics, products=made)

    def _save(self, checkpoint: BuildTreeCheckpoint) -> None:
        self.checkpoint = checkpoint
        self._cell.checkpoints.save(BUILT, checkpoint)
