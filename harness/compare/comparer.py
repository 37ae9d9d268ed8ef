"""Takes the pairs of a comparison through its steps: building, reading, timing and bisecting."""

import time
from collections.abc import Callable

from msgspec import structs

from harness.cmake import keeps_assertions
from harness.compare.base_remarks import base_notes, missing_submodules_error
from harness.compare.benchmarks.comparison import compare_benchmarks
from harness.compare.benchmarks.records import BenchmarkSettings
from harness.compare.bisect import RegressionBisector, Release
from harness.compare.options import CompareOptions
from harness.compare.readings import SideReading, compare_readings, read_side
from harness.compare.regression_probe import RegressionProbe
from harness.compare.side import BuiltSide
from harness.compare.side_builder import Checkout, SideBuilder, UnusableSide, locked_again
from harness.model import events
from harness.model.comparison import BASE_SUFFIX, ComparedPair
from harness.model.matrix import Cell
from harness.model.results import LEFT_OUT, RED, CellResult, CellStatus
from harness.pipeline import (
    ProjectWorkspace,
    in_parallel,
)
from harness.results import JournalWriter

_WITH_ASSERTIONS = (
    "the cell names no config, so assert() is on. To compare the code that you ship, add "
    "--axis config=Release."
)
_UNFINISHED = "the comparison did not finish. Run it again."


class PairComparer:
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
        at_base, base = None, next((pair.base for pair in pairs), None)
        if base and self._checkout and cells:
            at_base, missing = builder.workspace_at(self._checkout, base, "base")
            errors = (missing_submodules_error(base, missing),) if missing else ()
            notes = tuple(base_notes(self._checkout, base, builder.workspace.sources))
            pairs = [structs.replace(pair, errors=errors, notes=notes) for pair in pairs]
        self._build(builder, cells, base, at_base)
        built, results = [], {cell.id: cell for cell in self._journal.state.result().cells}
        for pair in (self._with_statuses(pair, results) for pair in pairs):
            old, new = map(self._readings.get, pair.cell_ids)
            if old and new:
                built.append(pair := compare_readings(pair, old, new))
            self.record(pair, is_final=not (old and new))
        # Benchmarks run only now, when nothing is being built beside them.
        deadline, timed = time.monotonic() + self._options.budget, []
        for number, pair in enumerate(built):
            share = max(deadline - time.monotonic(), 0) / len(built[number:])
            settings = self._benchmark_settings(pair, share, len(built))
            timed.append((self._with_benchmarks(pair, settings), settings))
            self.record(timed[-1][0], is_final=True)
        bisector = RegressionBisector(builder, self._checkout, self._say)
        for pair, settings in timed:
            if self._options.bisect and pair.regressions:
                self._bisect(bisector, pair, settings, results)

    def _build(
        self,
        builder: SideBuilder,
        cells: list[Cell],
        base: str | None,
        at_base: ProjectWorkspace | None,
    ) -> None:
        context = builder.context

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
            why = f"it is {new.status}: {new.reason}"
            return structs.replace(pair, skipped=why, errors=(), notes=())
        errors = [*pair.errors]
        for cell in map(results.__getitem__, pair.cell_ids):
            if cell.id not in self._readings:
                errors.append(f"{cell.id} ended as {cell.status}, so nothing was compared.")
            elif cell.status in RED:
                errors.append(f"{cell.id} ended as {cell.status}, so its files may not be whole.")
        return structs.replace(pair, errors=tuple(errors))

    def _benchmark_settings(
        self, pair: ComparedPair, budget: float, pairs: int
    ) -> BenchmarkSettings:
        return BenchmarkSettings(
            threshold=self._options.threshold,
            budget=budget,
            globs=self._options.run.selection.globs,
            others=pairs,
            progress=lambda line: self._say(f"{pair.new}: {line}"),
        )

    def _with_benchmarks(self, pair: ComparedPair, settings: BenchmarkSettings) -> ComparedPair:
        """Return a pair with the verdicts on its benchmarks."""
        old, new = (self._readings[id].side for id in pair.cell_ids)
        try:
            with locked_again(old, new):
                found = compare_benchmarks(old, new, settings)
        except UnusableSide as error:
            return structs.replace(pair, errors=(*pair.errors, f"no benchmark was run: {error}"))
        notes, errors = (*pair.notes, *found.notes), (*pair.errors, *found.errors)
        pair = structs.replace(pair, benchmarks=found.changes, notes=notes, errors=errors)
        if (pair.benchmarks or pair.kernels) and keeps_assertions(new.run.settings):
            return structs.replace(pair, notes=(*notes, _WITH_ASSERTIONS))
        return pair

    def _bisect(
        self,
        bisector: RegressionBisector,
        pair: ComparedPair,
        settings: BenchmarkSettings,
        results: dict[str, CellResult],
    ) -> None:
        """Record the origin of each of a pair's regressions, as soon as it is found."""
        before, after = (self._readings[id] for id in pair.cell_ids)
        toolchains = filter(None, (results[id].toolchain for id in pair.cell_ids))
        old, new = map(Release, (before.side.run.cell, after.side.run.cell), toolchains)
        probe = RegressionProbe(pair, before, after, settings)
        for regression, origin in bisector.origins(probe, old, new, pair.base):
            self.record(pair := pair.with_origin(regression, origin), is_final=True)
