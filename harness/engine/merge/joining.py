"""Merges run folders and JUnit files into a run folder like any other."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import structs

from harness.engine.merge.gaps import gaps
from harness.engine.merge.inputs import Input, read_inputs
from harness.engine.merge.logs import copy_logs, name_logs, numbered
from harness.engine.merge.retelling import planned_of, replayed, restate
from harness.engine.merge.uniting import Account, precedence, unite
from harness.engine.options import Reporting
from harness.engine.recording import record
from harness.engine.vanishing import is_of_cases, vanished
from harness.model.events import Event, HostFailed, Noted, RunFinished, RunStarted
from harness.model.results import CellResult, PlannedCell, Run, Source, Status
from harness.record.folder import RunFolder
from harness.record.journal import Journal
from harness.record.masking import Mask


def merge(paths: Sequence[Path], reporting: Reporting, expected: Sequence[PlannedCell] = ()) -> Run:
    """Each of the `expected` cells that is `ready` has to be in one of the runs."""
    inputs, foreign = read_inputs(paths, reporting.folder)
    # Never the present, or history would take a second merge of the same for a later run.
    starts = [each.run.started for each in inputs] or [max(p.stat().st_mtime for p in paths)]
    merger = _Merger(inputs, foreign, expected, origin=min(starts))
    return record(merger.started(), Mask(os.environ.items()), reporting, (), merger.write)


class _Merger:
    def __init__(
        self,
        inputs: Sequence[Input],
        foreign: Sequence[CellResult],
        expected: Sequence[PlannedCell],
        origin: float,
    ) -> None:
        self._inputs = inputs
        self._runs = runs = [each.run for each in inputs]
        self._origin = origin
        self._end = max((run.started + run.seconds for run in runs), default=self._origin)
        self._command = next((run.command for run in runs if run.command), ())
        self._accounts = _accounts(inputs)
        # Those whose cases can be held against each other, now that they are all in one place.
        self._comparable = {
            id for id, each in self._accounts.items() if any(_lists_all(a.source) for a in each)
        }
        self._restated = {
            id: self._united(each) for id, each in self._accounts.items() if each[1:]
        } | {cell.id: cell for cell in foreign}
        absent, self._errors = gaps(runs, expected)
        planned = [*self._planned(), *absent, *(planned_of(c, command=()) for c in foreign)]
        self._cells = {cell.id: cell for cell in _in_order(planned, runs, expected)}
        self._build_only = not foreign and all(run.build_only for run in runs)
        # The run that gives a cell its `log` goes first, and so keeps its names.
        self._logs = name_logs(
            (account.source.folder, id) for id, each in self._accounts.items() for account in each
        )

    def _united(self, accounts: Sequence[Account]) -> CellResult:
        cell = unite(accounts, self._origin)
        notes = (Noted(cell=cell.id, text=text) for text in cell.notes)
        return structs.replace(cell, notes=tuple(n.text for n in notes if not self._outdated(n)))

    def _outdated(self, note: Noted) -> bool:
        return note.cell in self._comparable and is_of_cases(note.text)

    def _planned(self) -> Iterator[PlannedCell]:
        first = {(each, cell.id): cell for each in self._inputs for cell in each.started.cells}
        for id, ((source, cell), *others) in self._accounts.items():
            own = source.run.command if cell.command is None else cell.command
            command = None if own == self._command else own
            if others:
                yield planned_of(cell, status=Status.READY, notes=(), command=command)
            else:
                yield planned_of(first[source, id], command=command)

    def started(self) -> RunStarted:
        strict = [run for run in self._runs if run.strict]
        return RunStarted(
            at=self._origin,
            source=_source([run.source for run in self._runs]),
            command=self._command,
            jobs=sum(each.started.jobs for each in self._inputs),
            strict=bool(strict),
            strict_needs_case=not strict or any(run.strict_needs_case for run in strict),
            build_only=self._build_only,
            narrowed=any(run.narrowed for run in self._runs),
            origin=next(filter(None, (each.started.origin for each in self._inputs)), None),
            numbered_logs=numbered(self._logs),
            cells=tuple(self._cells.values()),
        )

    def write(
        self, folder: RunFolder, journal: Journal, stop: threading.Event
    ) -> bool | RunFinished:
        copy_logs(self._logs, folder.path)
        for event in self._events():
            if stop.is_set():
                return False
            journal.emit(event)
        cells = [c for c in journal.state.result().cells if c.id in self._comparable and c.axes]
        # No journal has the targets, so a program that was not built is noted as a lacking test.
        for note in vanished(cells, dict.fromkeys(self._comparable, ()), with_cases=True):
            journal.emit(structs.replace(note, at=self._end))
        ends = [each.finished or RunFinished(signal=signal.SIGINT) for each in self._inputs]
        return RunFinished(
            at=self._end,
            signal=next((end.signal for end in ends if end.signal), None),
            failed_fast=any(end.failed_fast for end in ends),
        )

    def _events(self) -> Iterator[Event]:
        yield from (HostFailed(at=self._origin, message=error) for error in self._errors)
        for source in self._inputs:
            yield from replayed(source, self._cells, self._outdated, self._restated)
        for cell in self._restated.values():
            yield from restate(cell, self._origin)


def _accounts(inputs: Sequence[Input]) -> dict[str, list[Account]]:
    accounts: dict[str, list[Account]] = {}
    for source in inputs:
        for cell in source.run.cells:
            accounts.setdefault(cell.id, []).append(Account(source, cell))
    return {id: sorted(each, key=precedence) if each[1:] else each for id, each in accounts.items()}


def _lists_all(source: Input) -> bool:
    failed_fast = source.finished and source.finished.failed_fast
    return not (source.run.narrowed or source.run.build_only or failed_fast)


def _in_order(
    cells: Sequence[PlannedCell], runs: Sequence[Run], expected: Sequence[PlannedCell]
) -> list[PlannedCell]:
    """The matrix's, where that is known. The rest follow as they were given."""
    places = {cell.id: place for place, cell in enumerate(expected)}
    places = places or {id: at for run in runs if run.shard for id, at in run.shard.places.items()}
    return sorted(cells, key=lambda cell: places.get(cell.id, float("inf")))


def _source(sources: Sequence[Source]) -> Source:
    known = next((each for each in sources if each.commit), None)
    first = known or (sources[0] if sources else Source(path=str(Path.cwd())))
    return structs.replace(first, dirty=True) if any(each.dirty for each in sources) else first
