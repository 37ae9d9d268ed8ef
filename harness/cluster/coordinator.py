"""Sends each cell to workers until it is done, and records what the workers report."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import structs

from harness.cluster.agent import WorkerReply
from harness.cluster.placement import WorkerSelector
from harness.cluster.worker_client import WorkerClient, WorkerLostError
from harness.model import events
from harness.model.errors import HarnessError, HostError, RunStopped
from harness.model.results import LEFT_OUT, RED, CellStatus, NotRunCause
from harness.results import LOGS, RunDirectory, clear_artifacts, save_artifact
from harness.system.signals import as_completed

_TRIES = 3
_CELLS_AT_ONCE = 512


@dataclass
class ClusterCoordinator:
    """The part of a cluster run that sends cells to workers, and retries if a worker is lost."""

    directory: RunDirectory
    emit: events.Emit
    runs_tests: bool
    notes: Sequence[str] = ()
    """These notes are added to every cell that a worker has run."""
    targets: dict[str, set[str]] = field(default_factory=dict)
    _ends: dict[str, events.CellFinished] = field(default_factory=dict)
    _machines: dict[str, str] = field(default_factory=dict)
    """This has each cell's latest worker, which keeps a cell that it starts again by itself."""
    _pending: dict[str, set[tuple[str, str | None]]] = field(default_factory=dict)
    """This has, for each cell, the binaries and cases that its tester was not able to run."""

    def record(self, event: events.Event) -> None:
        """Record a worker's event. Hold back a cell's end until its logs have arrived too."""
        if isinstance(event, events.CellFinished):
            self._ends[event.cell] = event
        elif not isinstance(event, events.BuildSaved):
            self.emit(event)
        if isinstance(event, events.CellReset):
            self.emit(events.CellSentToWorker(cell=event.cell, machine=self._machines[event.cell]))
        if isinstance(event, events.CasesFinished):
            pending = self._pending.setdefault(event.cell, set())
            for result in event.results:
                pending.discard((result.binary, result.case))
                if result.cause is NotRunCause.NO_DEVICE:
                    pending.add((result.binary, result.case))

    def run(self, cells: Sequence[str], selector: WorkerSelector) -> None:
        """Run the cells side by side, and return when all have ended."""
        with ThreadPoolExecutor(_CELLS_AT_ONCE) as pool:
            try:
                for future in as_completed(
                    [pool.submit(self._run_cell, c, selector) for c in cells]
                ):
                    future.result()
            except BaseException:
                selector.pool.stop.set()
                raise

    def _run_cell(self, cell: str, selector: WorkerSelector) -> None:
        try:
            with selector.pool.demanding("cpu"):
                self._retry_if_lost(cell, selector)
        except RunStopped:
            pass
        except HarnessError as error:
            self.emit(events.HostFailed(message=str(error)))
            self._end(cell, CellStatus.INTERRUPTED, str(error))
        if end := self._ends.pop(cell, None):
            for text in () if end.status in LEFT_OUT else self.notes:
                self.emit(events.CellNoteAdded(cell=cell, text=text))
            self.emit(end)

    def _end(self, cell: str, status: CellStatus, reason: str | None) -> None:
        self._ends[cell] = events.CellFinished(cell=cell, status=status, reason=reason)

    def _retry_if_lost(self, cell: str, selector: WorkerSelector) -> None:
        for tries in range(1, _TRIES + 1):
            try:
                return self._attempt(cell, selector)
            except WorkerLostError as lost:
                self._ends.pop(cell, None)
                self._pending.pop(cell, None)
                if selector.pool.stop.is_set():
                    raise RunStopped from None
                if tries < _TRIES:
                    reason = f"worker {lost.worker} was lost, so the cell was started again"
                    self.emit(events.CellReset(cell=cell, reason=reason))
        raise HostError(
            f"{_TRIES} workers were lost while they ran {cell}. The cell may need more memory or "
            "time than the workers are given."
        )

    def _attempt(self, cell: str, selector: WorkerSelector) -> None:
        """Build a cell on one worker, and test it there or on a worker with a suitable GPU."""
        clear_artifacts(self.directory.path, cell)
        with selector.builder(cell) as builder:
            if (planned := builder.plans[cell]).status is not CellStatus.READY:
                for error in builder.errors if planned.status is CellStatus.UNAVAILABLE else ():
                    self.emit(events.HostFailed(message=error))
                self.emit(events.CellPlanned(planned=planned))
                self._end(cell, planned.status, planned.reason)
                return
            hand_over = self.runs_tests and selector.has_tester(cell, builder)
            done = self._send(cell, builder, "build", hand_over)
        if done.archive_size:
            with selector.tester(cell, builder) as tester:
                if tester is not builder:
                    tester.fetch(cell, done.archive_size, builder)
                    with suppress(WorkerLostError):
                        builder.call("discard", cell)
                tested = self._send(cell, tester, "test")
            self._test_on_builder(cell, builder, tested.need_builder)

    def _test_on_builder(self, cell: str, builder: WorkerClient, binaries: set[str]) -> None:
        """Have the builder run the binaries that need its build tools, and combine the statuses."""
        pending = self._pending.get(cell, set())
        named = {binary: [None] for binary, _ in pending if binary in binaries}
        if not named or not (first := self._ends.pop(cell, None)):
            return
        self._send(cell, builder, "test_on_builder", named)
        if (second := self._ends.get(cell)) and second.status is not CellStatus.INTERRUPTED:
            all_passed = second.status is CellStatus.PASSED and not pending
            is_decisive = first.status not in RED and (second.status in RED or all_passed)
            self._ends[cell] = structs.replace(second if is_decisive else first, at=second.at)

    def _send(self, cell: str, worker: WorkerClient, method: str, *args: object) -> WorkerReply:
        """Have a worker run stages of the cell, and keep the files that it hands back."""
        self._machines[cell] = str(worker)
        self.emit(events.CellSentToWorker(cell=cell, machine=str(worker)))
        try:
            reply: WorkerReply = worker.call(method, cell, *args)
        finally:
            worker.poll(stop=False)
        if reply.targets is not None:
            self.targets[cell] = reply.targets
        for name, content in reply.logs.items():
            (directory := self.directory.path / LOGS / cell).mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        for name, content in reply.artifacts.items():
            save_artifact(self.directory.path, cell, name, content)
        return reply
