"""Settles how each cell of a plan is configured, for those who will build it without us.

Some of that shows only once CMake has run, so each cell is configured in its usual folder, where
a run that went before has done it already.
"""

import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event

from harness.cmake import additions, compiling, dependencies, left_out
from harness.cmake.build import Observer, Workshop
from harness.cmake.fileapi import Configured
from harness.cmake.paths import Originals
from harness.cmake.places import work_folder
from harness.cmake.preparation import Preparation
from harness.cmake.sources import Sources, read_sources
from harness.cmake.tree import occupy
from harness.cmake.unregistered import registration
from harness.engine.installs import Installs
from harness.engine.planning import Plan
from harness.model.errors import HostError
from harness.model.events import Emit, StageStarted
from harness.model.matrix import Cell, Matrix
from harness.model.results import Status
from harness.system.crowding import Crowd
from harness.system.interrupts import as_completed
from harness.system.limits import Limits
from harness.system.slots import Slots, job_count
from harness.system.verbose import logging_for_cell
from harness.toolchains.host import Host
from harness.toolchains.identity import Identities
from harness.toolchains.recipe import Recipe
from harness.toolchains.resolution import resolve


@dataclass(frozen=True, kw_only=True)
class Settled:
    id: str
    recipe: Recipe | None = None
    """For the project's own source folder, without what only saves the harness time."""
    targets: Sequence[str] = ()
    """Empty if `all` will do."""
    trouble: str | None = None
    """Why it has no recipe, or what went wrong with the one that it has."""


def settle(plan: Plan, host: Host, work: Path | None, emit: Emit, stop: Event) -> list[Settled]:
    """Installs and builds what the cells need. Raises HostError if a toolchain cannot be had."""
    project, jobs = plan.matrix.project, job_count(None, Limits())
    work = work_folder(work, project)
    ready = {planned.id for planned in plan.cells if planned.status is Status.READY}
    with ExitStack() as stack:
        slots = stack.enter_context(closing(Slots(jobs, stop)))
        crowd = stack.enter_context(closing(Crowd(slots, Limits().memory, stop)))
        settler = _Settler(
            matrix=plan.matrix,
            host=host,
            installs=stack.enter_context(closing(Installs(plan.matrix, host, emit, stop))),
            sources=read_sources(project, [work]),
            work=work,
            workshop=Workshop(slots=slots, crowd=crowd, share=lambda: jobs, stop=stop),
            emit=emit,
            identities=Identities(),
        )
        pool = stack.enter_context(ThreadPoolExecutor(jobs))
        stack.callback(stop.set)  # If a cell raises, the pool must not wait for the others.
        cells = (cell for cell in plan.matrix.cells if cell.id in ready)
        futures = as_completed([pool.submit(settler.settle, cell) for cell in cells])
        done = {future.result().id: future.result() for future in futures}
    return [
        done.get(each.id) or Settled(id=each.id, trouble=f"{each.status}: {each.reason}")
        for each in plan.cells
    ]


@dataclass(frozen=True, kw_only=True)
class _Settler:
    matrix: Matrix
    host: Host
    installs: Installs
    sources: Sources
    work: Path
    workshop: Workshop
    emit: Emit
    identities: Identities

    def settle(self, cell: Cell) -> Settled:
        for install, error in self.installs.provide(cell).items():
            if not install.optional:
                raise HostError(error)
        found = resolve(self.matrix, cell, self.host.as_offline())
        if not found.recipe:
            return Settled(id=cell.id, trouble=f"{found.planned.status}: {found.planned.reason}")
        with logging_for_cell(cell.id), ExitStack() as held:
            found.recipe.start_services(held, self.workshop.stop)
            try:
                observer = partial(self._observer, cell.id)
                compilers = self.identities.of(found.recipe)
                recipe = dependencies.provide(
                    found.recipe, compilers, held, self.workshop, observer
                )
                return self._configure(recipe, held)
            except dependencies.DependencyFailed as error:
                lack = _lack(found.recipe, str(error))
                return Settled(id=cell.id, trouble=lack or f"{Status.BUILD_FAILED}: {error}")

    def _observer(self, id: str, stage: str) -> Observer:
        started = partial(self.emit, StageStarted(cell=id, stage=stage))
        return Observer(log=_ignore, note=_ignore, progress=_ignore, started=started)

    def _configure(self, recipe: Recipe, held: ExitStack) -> Settled:
        id, stop = recipe.cell.id, self.workshop.stop
        fetches = additions.shared_fetches(self.sources.survey, held, stop)
        occupy(home := self.work / id, held, stop)
        cell = Preparation(home, self.sources, recipe.plus(fetches), self.identities.of(recipe))
        with self.workshop.slots.hold():
            self.emit(StageStarted(cell=id, stage="configure"))
            variables = additions.fetch_variables(uuid.uuid4().hex, offline=self.host.offline)
            outcome = cell.configure(variables, _ignore, stop)
        ours = (fetches, compiling.part(), additions.nested_assertions_on(recipe, cell.survey))
        parts = (part for part in cell.recipe.parts if part not in ours)
        plain = replace(cell.recipe, parts=tuple(parts), preset=recipe.preset)
        targets = self.matrix.project.targets
        if isinstance(outcome, Configured):
            if not targets and (tests := left_out.test_targets(cell.tree, outcome, cell.owner)):
                targets = ("all", *tests)
            tested = plain.plus(registration(self.matrix, cell, outcome, targets or ["all"]))
            return Settled(id=id, recipe=tested, targets=targets)
        if lack := _lack(cell.recipe, outcome):
            return Settled(id=id, trouble=lack)
        error = Originals(self.work, self.sources.snapshot.top)(outcome)
        trouble = f"it does not configure: {error}"
        return Settled(id=id, recipe=plain, targets=targets, trouble=trouble)


def _lack(recipe: Recipe, error: str) -> str | None:
    """If the error is the host's lack, and not the project's fault."""
    shown = (lack for lack in recipe.lacks_shown_by(error) if lack.certain)
    return next((f"{Status.UNAVAILABLE}: {lack.reason}" for lack in shown), None)


def _ignore(*_said: object) -> None:
    """There is no run folder to keep it in."""
