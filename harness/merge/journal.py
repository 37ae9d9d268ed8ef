"""Produces the events of a merged journal."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from msgspec import structs

from harness.merge.inputs import MergeInput
from harness.model import events
from harness.model.results import CellResult, CellStatus, PlannedCell
from harness.results import read_events

_BATCH = 1000
"""One event holds at most this many case results."""


def replay_events(
    source: MergeInput,
    own: Mapping[str, PlannedCell],
    is_outdated: Callable[[events.CellNoteAdded], bool],
    restated: Collection[str],
) -> Iterator[events.Event]:
    """Yield a run's events, except for its end and for those of the `restated` cells.

    `own` has the cells as the merged run planned them.
    """
    unfinished = {cell.id for cell in source.started.cells if cell.status is CellStatus.READY}
    for event in read_events(source.directory)[1]:
        if events.cell_of(event) in restated and not isinstance(event, events.BuildSaved):
            continue
        match event:
            case events.RunFinished() | events.RunResumed():
                continue
            case events.ComparedWithHistory() | events.TriageFinished() | events.CoverageMerged():
                continue
            case events.HostFailed() if event.message not in source.run.errors:
                continue  # The run was resumed, and recovered from this error.
            case events.CellNoteAdded() if is_outdated(event):
                continue
            case events.CellPlanned(planned=planned):
                planned = structs.replace(planned, command=own[planned.id].command)
                event = structs.replace(event, planned=planned)
            case events.CellFinished():
                unfinished.discard(event.cell)
            case events.CellReset():
                unfinished.add(event.cell)
        yield event
    # End the unfinished cells now, or they would seem to go on until the last run ends.
    end = source.run.started + source.run.seconds
    for left in (c for c in source.run.cells if c.id in unfinished and c.id not in restated):
        yield events.CellFinished(at=end, cell=left.id, status=left.status, reason=left.reason)


def events_for_result(cell: CellResult, origin: float) -> Iterator[events.Event]:
    """Yield events from which a reader of the journal rebuilds exactly this result."""
    id, spans = cell.id, cell.stages
    end = origin + (spans[-1].start + spans[-1].seconds if spans else 0)
    yield from (events.CellSentToWorker(at=origin, cell=id, machine=each) for each in cell.machines)
    for span in spans:
        began = origin + span.start
        yield events.StageStarted(at=began, cell=id, stage=span.stage)
        if span.waits:
            yield events.WaitsRecorded(at=began + span.seconds, cell=id, waits=span.waits)
    if cell.unbuilt or cell.never_ran:
        yield events.BuildLeftIncomplete(
            at=end, cell=id, unbuilt=cell.unbuilt, never_ran=cell.never_ran
        )
    yield events.BuildFinished(
        at=end, cell=id, diagnostics=cell.diagnostics, compiled=cell.compiled, kernels=cell.kernels
    )
    yield events.DevicesFound(at=end, cell=id, devices=cell.devices)
    yield from (events.CellNoteAdded(at=end, cell=id, text=note) for note in cell.notes)
    for start in range(0, len(cell.tests), _BATCH):
        yield events.CasesFinished(at=end, cell=id, results=cell.tests[start : start + _BATCH])
    yield from (events.CoverageMeasured(at=end, cell=id, measurement=m) for m in cell.coverage)
    yield events.CellFinished(at=end, cell=id, status=cell.status, reason=cell.reason, log=cell.log)


def planned_of(cell: PlannedCell, **changes: Any) -> PlannedCell:
    """Return only the planning fields of a cell, with `changes` applied."""
    fields = {name: getattr(cell, name) for name in PlannedCell.__struct_fields__}
    return PlannedCell(**fields | changes)
