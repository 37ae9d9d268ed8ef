"""Folds a journal's events into the results and the exit code of the run."""

import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from harness.model import events
from harness.model import results as model
from harness.model.comparison import Comparison
from harness.model.coverage import CoverageMeasurement, RunCoverage
from harness.model.findings import TriageResult
from harness.model.results import CellResult, CellStatus, PlannedCell, Run, StageSpan
from harness.results.case_results import RUN_ENDED, BinaryProgress, CellCaseResults


@dataclass
class _CellState:
    """What the events so far say about one cell."""

    planned: PlannedCell
    stages: list[events.StageStarted] = field(default_factory=list)
    waits: dict[int, tuple[model.ResourceWait, ...]] = field(default_factory=dict)
    """This maps the index of a stage to its waits."""
    built: events.BuildFinished | None = None
    of_steps: list[model.CompilerDiagnostic] = field(default_factory=list)
    unbuilt: list[str] = field(default_factory=list)
    never_ran: list[str] = field(default_factory=list)
    finished: events.CellFinished | None = None
    machines: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    devices: tuple[model.GpuDevice, ...] = ()
    cases: CellCaseResults = field(default_factory=CellCaseResults)
    split_saving: float = 0.0
    coverage: list[CoverageMeasurement] = field(default_factory=list)
    saved_build: events.BuildSaved | None = None

    def result(self, run_start: float, now: float) -> CellResult:
        """Return the cell's result. A cell that has not finished by `now` is interrupted."""
        fields = structs.asdict(self.planned)
        if end := self.finished:
            now = end.at
            fields |= {"status": end.status, "reason": end.reason, "log": end.log}
        elif self.planned.status is CellStatus.READY:
            fields |= {"status": CellStatus.INTERRUPTED, "reason": RUN_ENDED}
        fields["notes"] += tuple(dict.fromkeys(self.notes))
        if built := self.built:
            fields |= {"diagnostics": built.diagnostics, "compiled": built.compiled}
            fields["kernels"] = built.kernels
        if self.of_steps:
            diagnostics = (*fields.get("diagnostics", ()), *self.of_steps)
            fields["diagnostics"] = tuple(dict.fromkeys(diagnostics))
        return CellResult(
            **fields,
            seconds=round(now - self.stages[0].at, 3) if self.stages else 0.0,
            devices=self.devices,
            machines=tuple(dict.fromkeys(self.machines)),
            stages=tuple(self._spans(run_start, now)),
            unbuilt=tuple(sorted({*self.unbuilt})),
            never_ran=tuple(sorted({*self.never_ran})),
            split_saving=self.split_saving,
            coverage=tuple(self.coverage),
            tests=tuple(self.cases),
        )

    def _spans(self, run_start: float, end: float) -> Iterator[StageSpan]:
        times = [*(each.at for each in self.stages), end]
        for index, each in enumerate(self.stages):
            start, seconds = round(each.at - run_start, 3), round(times[index + 1] - each.at, 3)
            waits = self.waits.get(index, ())
            yield StageSpan(stage=each.stage, start=start, seconds=seconds, waits=waits)


class RunState:
    """What the events so far say about a run.

    Anything that the events do not show to have finished is interrupted, and never green.
    """

    def __init__(self, started: events.RunStarted, directory: Path) -> None:
        self._started = started
        self._directory = directory
        self._planned = {cell.id: cell for cell in started.cells}
        self._cells = {cell.id: _CellState(cell) for cell in started.cells}
        self._errors: list[str] = []
        self._signal: int | None = signal.SIGINT
        self.failed_fast = False
        self._compared: events.ComparedWithHistory | None = None
        self._triage: TriageResult | None = None
        self._coverage: RunCoverage | None = None
        self._pairs: dict[tuple[str, str], events.PairCompared] = {}
        self._now = started.at

    def apply(self, event: events.Event) -> None:
        """Update the state with the journal's next event."""
        if isinstance(event, events.ComparedWithHistory):
            # In a merged run this event may come hours later, so it does not move the clock.
            self._compared = event
            return
        if isinstance(event, events.TriageFinished):
            self._triage = event.triage
            return
        if isinstance(event, events.CoverageMerged):
            self._coverage = event.coverage
            return
        self._now = max(self._now, event.at)
        match event:
            case events.CellPlanned(planned=planned):
                self._cells[planned.id].planned = planned
            case events.StageStarted(cell=cell):
                self._cells[cell].stages.append(event)
            case events.WaitsRecorded(cell=cell):
                self._cells[cell].waits[len(self._cells[cell].stages) - 1] = event.waits
            case events.BuildLeftIncomplete(cell=cell):
                self._cells[cell].unbuilt += event.unbuilt
                self._cells[cell].never_ran += event.never_ran
            case events.CellSentToWorker(cell=cell):
                self._cells[cell].machines.append(event.machine)
            case events.CellReset():
                self._reset(event)
            case events.BuildSaved(cell=cell):
                self._cells[cell].saved_build = event
            case events.BuildFinished(cell=cell):
                self._cells[cell].built = event
            case events.DiagnosticsFound(cell=cell):
                self._cells[cell].of_steps += event.diagnostics
            case events.CellNoteAdded(cell=cell):
                self._cells[cell].notes.append(event.text)
            case events.SettingInferred(cell=cell):
                self._cells[cell].notes.append(str(event.inference))
            case events.DevicesFound(cell=cell):
                self._cells[cell].devices = event.devices
            case events.CasesListed(cell=cell) | events.CasesFinished(cell=cell):
                self._cells[cell].cases.apply(event)
            case events.SplitSavingEstimated(cell=cell):
                self._cells[cell].split_saving = event.saving
            case events.CoverageMeasured(cell=cell):
                self._cells[cell].coverage.append(event.measurement)
            case events.CellFinished(cell=cell):
                self._cells[cell].finished = event
            case events.PairCompared():
                self._pairs[event.pair.cell_ids] = event
            case events.HostFailed():
                self._errors.append(event.message)
            case events.RunFinished():
                self._signal, self.failed_fast = event.signal, event.failed_fast
            case events.RunResumed():
                self._signal, self._errors, self._compared = signal.SIGINT, [], None
                self._triage = None if event.cells else self._triage
                self._coverage = None

    def _reset(self, event: events.CellReset) -> None:
        old = self._cells[event.cell]
        new = self._cells[event.cell] = _CellState(self._planned[event.cell], notes=[event.reason])
        if event.keeps_cases:
            new.cases, new.saved_build = old.cases, old.saved_build

    @property
    def wants_coverage(self) -> bool:
        """Return whether any cell that is not excluded should measure coverage."""
        cells = (cell for cell in self._cells.values() if cell.planned.wants_coverage)
        return any((c.finished or c.planned).status is not CellStatus.EXCLUDED for c in cells)

    def progress(self, cell: str) -> dict[str, BinaryProgress]:
        """Return how far each of a cell's binaries has got."""
        return self._cells[cell].cases.progress()

    def saved_builds(self) -> list[events.BuildSaved]:
        """Return the latest saved build of each cell that has one."""
        return [cell.saved_build for cell in self._cells.values() if cell.saved_build]

    def result(self) -> Run:
        """Return the run's results as they are after the events so far."""
        started, compared = self._started, self._compared
        cells = tuple(cell.result(started.at, self._now) for cell in self._cells.values())
        coverage = self._coverage
        if coverage and compared:
            coverage = structs.replace(coverage, change=compared.coverage)
        return Run(
            folder=str(self._directory),
            source=started.source,
            command=started.command,
            started=started.at,
            seconds=round(self._now - started.at, 3),
            strict=started.strict,
            strict_needs_case=started.strict_needs_case,
            build_only=started.build_only,
            narrowed=started.narrowed,
            shard=started.shard,
            exit_code=self._exit_code(cells),
            errors=tuple(dict.fromkeys(self._errors)),
            changes=compared.changes if compared else None,
            fail_on_new=bool(compared and compared.fail_on_new),
            triage=self._triage,
            coverage=coverage,
            comparison=self._comparison(),
            cells=cells,
        )

    def _comparison(self) -> Comparison | None:
        latest = self._pairs.values()
        is_gate = any(each.fail_on_regression for each in latest)
        pairs = tuple(each.pair for each in latest)
        return Comparison(fail_on_regression=is_gate, pairs=pairs) if pairs else None

    def _exit_code(self, cells: Sequence[CellResult]) -> int:
        code, comparison = self._exit_code_of_cells(cells), self._comparison()
        if not comparison or code > model.INCOMPLETE:
            return code
        if comparison.fail_on_regression and comparison.regression_count:
            return 1
        is_short = not comparison.is_complete or (self._started.strict and comparison.is_partial)
        # A merged run may also have cells that were tested, whose failures keep their code.
        was_tested = not self._started.build_only
        return (was_tested and code) or (model.INCOMPLETE if is_short else 0)

    def _exit_code_of_cells(self, cells: Sequence[CellResult]) -> int:
        if self._signal:
            return 128 + self._signal
        statuses = {cell.status for cell in cells}
        if self._errors or (CellStatus.INTERRUPTED in statuses and not self.failed_fast):
            return 4
        compared = self._compared
        excused = compared and compared.fail_on_new and not compared.changes.new_failures
        if (statuses & model.RED and not excused) or self.failed_fast:
            return 1
        if (shard := self._started.shard) and shard.elsewhere and statuses <= {CellStatus.EXCLUDED}:
            return 0  # This shard had nothing to run, and the merge judges the whole matrix.
        untested = not self._started.build_only and not any(cell.tests for cell in cells)
        needs_case = self._started.strict_needs_case
        short = self._started.strict and any(fails_strict(c, needs_case=needs_case) for c in cells)
        return 3 if statuses <= model.LEFT_OUT or untested or short else 0


def fails_strict(cell: CellResult, *, needs_case: bool) -> bool:
    """Return whether `--strict` objects to a cell, because it was not tested in full."""
    causes = {test.cause for test in cell.tests} - {None, model.NotRunCause.UNREGISTERED}
    is_missing = cell.status is CellStatus.UNAVAILABLE or cell.below_default_minimum
    is_unmeasured = any(each.problem for each in cell.coverage)
    return is_missing or bool(causes) or is_unmeasured or (needs_case and cell.ran_no_case)
