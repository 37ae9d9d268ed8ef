"""Folds a journal's events into the run that they describe."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from harness.model import events
from harness.model.findings import Triage
from harness.model.results import (
    LEFT_OUT,
    RED,
    CaseResult,
    Cause,
    CellResult,
    Device,
    PlannedCell,
    Run,
    Span,
    Status,
    Verdict,
)


@dataclass
class _CellState:
    planned: PlannedCell
    stages: list[events.StageStarted] = field(default_factory=list)
    built: events.BuildFinished | None = None
    finished: events.CellFinished | None = None
    machines: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    devices: tuple[Device, ...] = ()
    binaries: dict[str, dict[str | None, CaseResult | None]] = field(default_factory=dict)

    def expect(self, binary: str, names: Sequence[str | None]) -> None:
        cases = self.binaries.setdefault(binary, {})
        if None in cases and cases[None] is None:
            del cases[None]
        for name in names:
            cases.setdefault(name)

    def result(self, origin: float, now: float) -> CellResult:
        fields = structs.asdict(self.planned)
        if end := self.finished:
            now = end.at
            fields |= {"status": end.status, "reason": end.reason, "log": end.log}
        elif self.planned.status is Status.READY:
            fields |= {"status": Status.INTERRUPTED, "reason": "the run ended first"}
        fields["notes"] += tuple(self.notes)
        if built := self.built:
            fields |= {"diagnostics": built.diagnostics, "compiled": built.compiled}
        times = [*(each.at for each in self.stages), now]
        return CellResult(
            **fields,
            seconds=round(now - times[0], 3),
            devices=self.devices,
            machines=tuple(dict.fromkeys(self.machines)),
            stages=tuple(
                Span(stage=s.stage, start=round(s.at - origin, 3), seconds=round(until - s.at, 3))
                for s, until in zip(self.stages, times[1:], strict=True)
            ),
            tests=tuple(
                result or _abandoned(binary, case)
                for binary, cases in self.binaries.items()
                for case, result in cases.items()
            ),
        )


def _abandoned(binary: str, case: str | None) -> CaseResult:
    return CaseResult(
        binary=binary,
        case=case,
        verdict=Verdict.NOT_RUN,
        cause=Cause.INTERRUPTED,
        message="the run ended first",
    )


class RunState:
    """Whatever the events do not show to have finished is interrupted, never green."""

    def __init__(self, started: events.RunStarted, folder: Path) -> None:
        self._started = started
        self._folder = folder
        self._cells = {cell.id: _CellState(cell) for cell in started.cells}
        self._errors: list[str] = []
        self._signal: int | None = signal.SIGINT
        self._failed_fast = False
        self._compared: events.Compared | None = None
        self._triage: Triage | None = None
        self._now = started.at

    def apply(self, event: events.Event) -> None:
        if isinstance(event, events.Compared):
            self._compared = event  # In a merged run it may come hours after the rest.
            return
        if isinstance(event, events.Triaged):
            self._triage = event.triage
            return
        self._now = max(self._now, event.at)
        match event:
            case events.CellPlanned(planned=planned):
                self._cells[planned.id].planned = planned
            case events.StageStarted(cell=cell):
                self._cells[cell].stages.append(event)
            case events.CellSent(cell=cell):
                self._cells[cell].machines.append(event.machine)
            case events.CellReset(cell=cell):
                planned = next(each for each in self._started.cells if each.id == cell)
                self._cells[cell] = _CellState(planned, notes=[event.reason])
            case events.BuildFinished(cell=cell):
                self._cells[cell].built = event
            case events.Noted(cell=cell):
                self._cells[cell].notes.append(event.text)
            case events.Inferred(cell=cell):
                self._cells[cell].notes.append(str(event.inference))
            case events.DevicesFound(cell=cell):
                self._cells[cell].devices = event.devices
            case events.CasesListed(cell=cell):
                self._cells[cell].expect(event.binary, event.cases)
            case events.CasesFinished(cell=cell):
                binaries = self._cells[cell].binaries
                for result in event.results:
                    binaries.setdefault(result.binary, {})[result.case] = result
            case events.CellFinished(cell=cell):
                self._cells[cell].finished = event
            case events.HostFailed():
                self._errors.append(event.message)
            case events.RunFinished():
                self._signal, self._failed_fast = event.signal, event.failed_fast

    def result(self) -> Run:
        started, compared = self._started, self._compared
        cells = tuple(cell.result(started.at, self._now) for cell in self._cells.values())
        return Run(
            folder=str(self._folder),
            source=started.source,
            command=started.command,
            started=started.at,
            seconds=round(self._now - started.at, 3),
            strict=started.strict,
            build_only=started.build_only,
            narrowed=started.narrowed,
            shard=started.shard,
            exit_code=self._exit_code(cells),
            errors=tuple(dict.fromkeys(self._errors)),
            changes=compared.changes if compared else None,
            fail_on_new=bool(compared and compared.fail_on_new),
            triage=self._triage,
            cells=cells,
        )

    def _exit_code(self, cells: Sequence[CellResult]) -> int:
        if self._signal:
            return 128 + self._signal
        statuses = {cell.status for cell in cells}
        if self._errors or (Status.INTERRUPTED in statuses and not self._failed_fast):
            return 4
        compared = self._compared
        excused = compared and compared.fail_on_new and not compared.changes.new_failures
        if (statuses & RED and not excused) or self._failed_fast:
            return 1
        if (shard := self._started.shard) and shard.elsewhere and statuses <= {Status.EXCLUDED}:
            return 0  # Nothing was asked of this part; the merge judges the whole.
        untested = not self._started.build_only and not any(cell.tests for cell in cells)
        causes = {test.cause for cell in cells for test in cell.tests}
        incomplete = Status.UNAVAILABLE in statuses or causes - {None, Cause.UNREGISTERED}
        return 3 if statuses <= LEFT_OUT or untested or (self._started.strict and incomplete) else 0
