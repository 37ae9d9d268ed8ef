"""Takes up a run where its journal ends."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.model import events
from harness.model.errors import UsageError
from harness.model.results import RED, CellResult, CellStatus
from harness.pipeline.planning import Plan
from harness.results import (
    JOURNAL,
    JournalWriter,
    RunDirectory,
    RunState,
    read_events,
    remove_reports,
)

_ANSWERED = RED | {CellStatus.BUILT, CellStatus.PASSED}
_RESUMED = "it was resumed after an interruption"
_CHECKED = "it was built again on resuming, to show whether its results still stand"


class PreviousRun:
    """A run as its directory has it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.size = (directory / JOURNAL).stat().st_size
        self.started, rest = read_events(directory)
        self.state = RunState(self.started, directory)
        self.outputs = {*(self.started.basis.outputs if self.started.basis else ())}
        for event in rest:
            self.state.apply(event)
            self.outputs.update(event.outputs if isinstance(event, events.RunResumed) else ())
        self.run = self.state.result()
        self.done = {cell.id for cell in self.run.cells if self._is_done(cell)}
        self.unfinished = {
            cell.id
            for cell in self.run.cells
            if cell.id not in self.done and cell.status in {*_ANSWERED, CellStatus.INTERRUPTED}
        }

    def _is_done(self, cell: CellResult) -> bool:
        if cell.status is CellStatus.BUILD_FAILED and self.state.failed_fast:
            return False  # The binaries that did build were not run.
        binaries = self.state.progress(cell.id).values()
        return cell.status in _ANSWERED and not any(binary.owed for binary in binaries)


@dataclass(frozen=True, kw_only=True)
class ResumePlan:
    stoppage: PreviousRun
    plan: Plan
    outputs: tuple[str, ...]
    doubted: set[str]
    """The finished cells that have to be built again, to show whether their results stand."""
    keeping_cases: set[str]
    """The cells whose results stand if their programs prove to be the same."""

    @property
    def directory(self) -> Path:
        return self.stoppage.directory

    @property
    def left(self) -> Plan:
        """With the cells that were unavailable, if they no longer are."""
        ready = (cell for cell in self.plan.cells if cell.status is CellStatus.READY)
        standing = self.stoppage.done - self.doubted
        return replace(self.plan, cells=tuple(c for c in ready if c.id not in standing))

    def reopen(self, directory: RunDirectory, listeners: Sequence[events.Emit]) -> JournalWriter:
        """The caller holds the directory."""
        stoppage, run, left = self.stoppage, self.stoppage.run, self.left.cells
        if (directory.path / JOURNAL).stat().st_size != stoppage.size:
            raise UsageError(f"another run has just written to {directory.path}. Try again.")
        remove_reports(directory.path)
        pause = time.time() - run.started - run.seconds
        journal = JournalWriter(directory, stoppage.state, listeners, pause)
        ids = tuple(cell.id for cell in left)
        journal.emit(events.RunResumed(cells=ids, pause=pause, outputs=self.outputs))
        begun = {
            cell.id for cell in run.cells if cell.stages or cell.status != CellStatus.INTERRUPTED
        }
        for cell in left:
            if cell.id in begun:
                why = _CHECKED if cell.id in self.doubted else _RESUMED
                keeps = cell.id in self.keeping_cases
                journal.emit(events.CellReset(cell=cell.id, reason=why, keeps_cases=keeps))
            journal.emit(events.CellPlanned(planned=cell))
        for cell in self.plan.cells:
            if (
                cell.id in stoppage.unfinished | self.doubted
                and cell.status is not CellStatus.READY
            ):
                journal.emit(events.HostFailed(message=f"{cell.id} cannot go on: {cell.reason}"))
        return journal
