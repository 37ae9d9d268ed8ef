"""Merges run directories and JUnit files into an ordinary run directory."""

import os
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Event

from msgspec import structs

from harness.merge.combine_cell import CellResultToMerge, combine_results, precedence
from harness.merge.files import MergedFiles
from harness.merge.inputs import MergeInput, read_inputs
from harness.merge.journal import events_for_result, planned_of, replay_events
from harness.merge.missing import find_missing
from harness.model import events
from harness.model.results import CellResult, CellStatus, PlannedCell, Run, SourceRevision
from harness.pipeline import ReportOptions, is_missing_cases_note, missing_test_notes, record_run
from harness.results import JournalWriter, RunDirectory, SecretRedactor


def merge_runs(
    paths: Sequence[Path], reporting: ReportOptions, expected: Sequence[PlannedCell] = ()
) -> Run:
    """Merge the inputs into a new run.

    Each `expected` cell that is ready must be in one of them.
    """
    merger = _RunMerger(paths, reporting.directory, expected)
    redactor = SecretRedactor(os.environ.items())
    return record_run(merger.started(), redactor, reporting, (), merger.write)


class _RunMerger:
    """The writer of a merged run, which it makes from the journals and files of its inputs."""

    def __init__(
        self, paths: Sequence[Path], output: Path | None, expected: Sequence[PlannedCell]
    ) -> None:
        inputs, junit_cells = read_inputs(paths, output)
        self._inputs = inputs
        self._runs = runs = [each.run for each in inputs]
        # Never use the present time, or history would take a repeated merge for a later run.
        self._origin = min([run.started for run in runs] or [max(p.stat().st_mtime for p in paths)])
        self._end = max((run.started + run.seconds for run in runs), default=self._origin)
        self._command = next((run.command for run in runs if run.command), ())
        self._by_cell = _by_cell(inputs)
        # These cells list all their cases, so they can be compared now that they are together.
        self._comparable = {
            id for id, each in self._by_cell.items() if any(_lists_all(a.source) for a in each)
        }
        self._combined_cells = {
            id: self._combined(each) for id, each in self._by_cell.items() if each[1:]
        } | {cell.id: cell for cell in junit_cells}
        absent, self._errors = find_missing(runs, expected)
        planned = [*self._planned(), *absent, *(planned_of(c, command=()) for c in junit_cells)]
        self._cells = {cell.id: cell for cell in _in_order(planned, runs, expected)}
        self._build_only = not junit_cells and all(run.build_only for run in runs)
        # The run that gives a cell its `log` goes first, so that its logs keep their names.
        self._files = MergedFiles(self._by_cell)

    def _combined(self, by_cell: Sequence[CellResultToMerge]) -> CellResult:
        cell = combine_results(by_cell, self._origin)
        notes = (events.CellNoteAdded(cell=cell.id, text=text) for text in cell.notes)
        return structs.replace(cell, notes=tuple(n.text for n in notes if not self._outdated(n)))

    def _outdated(self, note: events.CellNoteAdded) -> bool:
        """Return whether a note about missing cases is superseded by comparing the merged cells."""
        return note.cell in self._comparable and is_missing_cases_note(note.text)

    def _planned(self) -> Iterator[PlannedCell]:
        """Yield each cell as the merged run plans it, with its own command if that differs."""
        first = {(each, cell.id): cell for each in self._inputs for cell in each.started.cells}
        for id, ((source, cell), *others) in self._by_cell.items():
            own = source.run.command if cell.command is None else cell.command
            command = None if own == self._command else own
            if others:
                wanted = any(each.cell.wants_coverage for each in self._by_cell[id])
                yield planned_of(
                    cell, status=CellStatus.READY, notes=(), command=command, wants_coverage=wanted
                )
            else:
                yield planned_of(first[source, id], command=command)

    def started(self) -> events.RunStarted:
        """Return the first event of the merged journal."""
        strict = [run for run in self._runs if run.strict]
        return events.RunStarted(
            at=self._origin,
            source=_source([run.source for run in self._runs]),
            command=self._command,
            jobs=sum(each.started.jobs for each in self._inputs),
            strict=bool(strict),
            strict_needs_case=not strict or any(run.strict_needs_case for run in strict),
            build_only=self._build_only,
            narrowed=any(run.narrowed for run in self._runs),
            origin=next(filter(None, (each.started.origin for each in self._inputs)), None),
            numbered_logs=self._files.numbered_logs,
            cells=tuple(self._cells.values()),
        )

    def write(
        self, directory: RunDirectory, journal: JournalWriter, stop: Event
    ) -> bool | events.RunFinished:
        """Copy the files and emit the merged events. Return the last one, or False if stopped."""
        self._files.copy_to(directory.path)
        for event in self._events():
            if stop.is_set():
                return False
            journal.emit(event)
        cells = [c for c in journal.state.result().cells if c.id in self._comparable and c.axes]
        # No journal lists the targets, so a program that was not built is noted as a missing test.
        for note in missing_test_notes(cells, dict.fromkeys(self._comparable, ()), with_cases=True):
            journal.emit(structs.replace(note, at=self._end))
        ends = [each.finished or events.RunFinished(signal=signal.SIGINT) for each in self._inputs]
        return events.RunFinished(
            at=self._end,
            signal=next((end.signal for end in ends if end.signal), None),
            failed_fast=any(end.failed_fast for end in ends),
        )

    def _events(self) -> Iterator[events.Event]:
        yield from (events.HostFailed(at=self._origin, message=error) for error in self._errors)
        for source in self._inputs:
            yield from replay_events(source, self._cells, self._outdated, self._combined_cells)
        for cell in self._combined_cells.values():
            yield from events_for_result(cell, self._origin)


def _by_cell(inputs: Sequence[MergeInput]) -> dict[str, list[CellResultToMerge]]:
    """Return what each run says of each cell, in order of precedence."""
    by_cell: dict[str, list[CellResultToMerge]] = {}
    for source in inputs:
        for cell in source.run.cells:
            by_cell.setdefault(cell.id, []).append(CellResultToMerge(source, cell))
    return {id: sorted(each, key=precedence) if each[1:] else each for id, each in by_cell.items()}


def _lists_all(source: MergeInput) -> bool:
    """Return whether a run lists every case of its cells."""
    failed_fast = source.finished and source.finished.failed_fast
    return not (source.run.narrowed or source.run.build_only or failed_fast)


def _in_order(
    cells: Sequence[PlannedCell], runs: Sequence[Run], expected: Sequence[PlannedCell]
) -> list[PlannedCell]:
    """Sort cells into the matrix's order where that is known. The rest keep their given order."""
    places = {cell.id: place for place, cell in enumerate(expected)}
    places = places or {id: at for run in runs if run.shard for id, at in run.shard.places.items()}
    return sorted(cells, key=lambda cell: places.get(cell.id, float("inf")))


def _source(sources: Sequence[SourceRevision]) -> SourceRevision:
    """Return the source of the merged run, which is dirty if that of any input is."""
    known = next((each for each in sources if each.commit), None)
    first = known or (sources[0] if sources else SourceRevision(path=str(Path.cwd())))
    return structs.replace(first, dirty=True) if any(each.dirty for each in sources) else first
