"""Builds both sides of each pair, compares them, and records that in a run directory."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from threading import Event

from msgspec import structs

from harness.cache import eviction, layout
from harness.cmake import SourcePathMapper, work_dir
from harness.compare.benchmarks.comparison import compare_benchmarks
from harness.compare.benchmarks.records import BenchmarkSettings
from harness.compare.options import CompareOptions
from harness.compare.pairs import planned_pairs, resolve_base, with_base_cells
from harness.compare.readings import SideReading, compare_readings, read_side
from harness.compare.side import BuiltSide
from harness.compare.side_builder import Checkout, SideBuilder, UnusableSide, locked_again
from harness.model import events
from harness.model.comparison import BASE_SUFFIX, ComparedPair
from harness.model.errors import RunStopped
from harness.model.matrix import Cell
from harness.model.results import LEFT_OUT, RED, CellResult, CellStatus, Run
from harness.pipeline import (
    Plan,
    ProjectWorkspace,
    as_host_error,
    in_parallel,
    open_run_context,
    open_workspace,
    record_run,
    start_event,
    variables_to_redact,
)
from harness.results import JournalWriter, RunDirectory, SecretRedactor
from harness.system import locks
from harness.toolchains import PlanningHost
from harness.triage import read_project

_UNFINISHED = "the comparison did not finish. Run it again."


def compare_plan(
    plan: Plan,
    options: CompareOptions,
    host: PlanningHost,
    listeners: Sequence[events.Emit],
    say: Callable[[str], None],
) -> Run:
    """Compare the plan's cells, and call `say` with each line of progress that is no event."""
    jobs = options.run.checked_job_count()
    eviction.limit()  # Refuse a bad cache limit now, and not at the end of the run.
    checkout, base = None, None
    if options.base is not None:
        top, base = resolve_base(options.base, plan.matrix.project.source)
        checkout = Checkout(top, plan.matrix)
    pairs = planned_pairs(plan, options, base)
    plan = with_base_cells(plan) if base else plan
    work = work_dir(options.run.work, replace(plan.matrix.project, in_place=False))
    started = start_event(plan, options.run, None, jobs=jobs)

    def compare(directory: RunDirectory, journal: JournalWriter, stop: Event) -> bool:
        def show(line: str) -> None:
            say(redactor.text(line))

        comparer = _Comparer(journal, options, checkout, started.at, show)
        for error in plan.errors:
            journal.emit(events.HostFailed(message=error))
        for pair in pairs:
            comparer.record(pair, is_final=False)
        resolved = replace(options.run, work=work, jobs=jobs, build_only=False)
        with suppress(RunStopped), ExitStack() as held:
            if base:  # Triage uses the same private clones.
                waiting = "waiting for a triage or another comparison of this project"
                lock = locks.beside(work / layout.TRIAGE_WORK)
                held.enter_context(locks.hold(lock, stop, on_wait=lambda: show(waiting)))
            source, emit = matrix.project.source, comparer.emit
            context = open_run_context(resolved, source, host, directory, emit, stop, held)
            workspace = open_workspace(context, matrix, sources, host, held)
            ready = {cell.id for cell in plan.cells if cell.status is CellStatus.READY}
            cells = [cell for cell in plan.matrix.cells if cell.id in ready]
            comparer.run(SideBuilder(context, workspace, host, held), cells, pairs)
        return False

    with as_host_error():
        matrix, sources = read_project(plan.matrix, host, [work])
        mapper = SourcePathMapper(work, sources.snapshot.top)
        redactor = SecretRedactor(variables_to_redact(matrix), mapper)
        result = record_run(started, redactor, options.run.reporting, listeners, compare)
    with suppress(OSError):
        eviction.evict(before=started.at - 1)
    return result


class _Comparer:
    """The steps of one comparison, which record each pair whenever they learn more of it."""

    def __init__(
        self,
        journal: JournalWriter,
        options: CompareOptions,
        checkout: Checkout | None,
        began: float,
        say: Callable[[str], None],
    ) -> None:
        self._journal, self._options, self._checkout = journal, options, checkout
        self._began, self._say = began, say
        self._compiled: dict[str, dict[str, float]] = {}
        self._readings: dict[str, SideReading] = {}

    def emit(self, event: events.Event) -> None:
        """Record an event of a cell's stages."""
        if isinstance(event, events.BuildFinished):
            self._compiled[event.cell] = event.compiled
        elif isinstance(event, events.CellPlanned) and event.planned.id.endswith(BASE_SUFFIX):
            # No `harness run` repeats a cell at another commit.
            event = structs.replace(event, planned=structs.replace(event.planned, command=()))
        self._journal.emit(event)

    def record(self, pair: ComparedPair, *, is_final: bool) -> None:
        """Record what is known of a pair."""
        pair = pair if is_final else structs.replace(pair, errors=(*pair.errors, _UNFINISHED))
        is_gate = self._options.fail_on_regression
        self._journal.emit(events.PairCompared(pair=pair, fail_on_regression=is_gate))

    def run(self, builder: SideBuilder, cells: list[Cell], pairs: list[ComparedPair]) -> None:
        """Build the cells, and compare the pairs. Raise RunStopped if the run has to stop first."""
        self._build(builder, cells, next((pair.base for pair in pairs), None))
        if builder.context.stop.is_set():
            raise RunStopped
        built, results = [], {cell.id: cell for cell in self._journal.state.result().cells}
        for pair in (self._with_statuses(pair, results) for pair in pairs):
            old, new = map(self._readings.get, pair.cell_ids)
            if old and new:
                built.append(pair := compare_readings(pair, old, new))
            self.record(pair, is_final=not (old and new))
        # Benchmarks run only now, when nothing is being built beside them.
        deadline = time.monotonic() + self._options.budget
        for number, pair in enumerate(built):
            share = (deadline - time.monotonic()) / len(built[number:])
            built[number] = self._with_benchmarks(pair, share, len(built))
            self.record(built[number], is_final=True)

    def _build(self, builder: SideBuilder, cells: list[Cell], base: str | None) -> None:
        context, at_base = builder.context, None
        if base and self._checkout and cells:
            at_base = builder.workspace_at(self._checkout, base, "base")

        def read(side: BuiltSide) -> SideReading:
            return read_side(side, self._compiled.get(side.run.id, {}), self._began)

        def build(cell: Cell) -> None:
            workspace: ProjectWorkspace | None = builder.workspace
            name = cell.id
            if base and cell.id.endswith(BASE_SUFFIX):
                workspace, name = at_base, f"{cell.id.removesuffix(BASE_SUFFIX)} at {base[:10]}"
            if not workspace:
                reason = "the base commit does not have the project. Give --base a later commit."
                status = CellStatus.CONFIGURE_FAILED
                self.emit(events.CellFinished(cell=cell.id, status=status, reason=reason))
            elif reading := builder.build(cell, name, workspace, read):
                self._readings[cell.id] = reading
            context.unfinished.remove(cell.id)

        context.unfinished.update(cell.id for cell in cells)
        in_parallel(build, cells, context)

    def _with_statuses(self, pair: ComparedPair, results: dict[str, CellResult]) -> ComparedPair:
        """Return a pair with the reason why a side is missing, or may not be whole."""
        if pair.base and (new := results[pair.new]).status in LEFT_OUT:
            return structs.replace(pair, skipped=f"it is {new.status}: {new.reason}")
        errors = []
        for cell in map(results.__getitem__, pair.cell_ids):
            if cell.id not in self._readings:
                errors.append(f"{cell.id} ended as {cell.status}, so nothing was compared.")
            elif cell.status in RED:
                errors.append(f"{cell.id} ended as {cell.status}, so its files may not be whole.")
        return structs.replace(pair, errors=tuple(errors))

    def _with_benchmarks(self, pair: ComparedPair, budget: float, count: int) -> ComparedPair:
        """Return a pair with the verdicts on its benchmarks. `count` pairs are compared in all."""
        old, new = (self._readings[id].side for id in pair.cell_ids)
        settings = BenchmarkSettings(
            threshold=self._options.threshold,
            budget=max(budget, 0),
            globs=self._options.run.selection.globs,
            others=count,
            progress=lambda line: self._say(f"{pair.new}: {line}"),
        )
        try:
            with locked_again(old, new):
                found = compare_benchmarks(old, new, settings)
        except UnusableSide as error:
            return structs.replace(pair, errors=(*pair.errors, f"no benchmark was run: {error}"))
        notes, errors = (*pair.notes, *found.notes), (*pair.errors, *found.errors)
        return structs.replace(pair, benchmarks=found.changes, notes=notes, errors=errors)
