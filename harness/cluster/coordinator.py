"""Sends each cell out until it is done, and records what the workers tell."""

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
    directory: RunDirectory
    emit: events.Emit
    tests: bool
    notes: Sequence[str] = ()
    """For every cell that a worker has had."""
    targets: dict[str, set[str]] = field(default_factory=dict)
    _ends: dict[str, events.CellFinished] = field(default_factory=dict)
    _stranded: dict[str, set[tuple[str, str | None]]] = field(default_factory=dict)
    """By cell, the binaries and cases that the worker was not able to run."""

    def hear(self, event: events.Event) -> None:
        """A cell's end counts only once its logs are here too."""
        if isinstance(event, events.CellFinished):
            self._ends[event.cell] = event
        elif not isinstance(event, events.BuildSaved):
            self.emit(event)
        if isinstance(event, events.CasesFinished):
            stranded = self._stranded.setdefault(event.cell, set())
            for result in event.results:
                stranded.discard((result.binary, result.case))
                if result.cause is NotRunCause.NO_DEVICE:
                    stranded.add((result.binary, result.case))

    def run(self, cells: Sequence[str], placement: WorkerSelector) -> None:
        with ThreadPoolExecutor(_CELLS_AT_ONCE) as pool:
            try:
                for future in as_completed([pool.submit(self._lead, c, placement) for c in cells]):
                    future.result()
            except BaseException:
                placement.fleet.stop.set()
                raise

    def _lead(self, cell: str, placement: WorkerSelector) -> None:
        try:
            with placement.fleet.wanting("cpu"):
                self._until_done(cell, placement)
        except RunStopped:
            pass
        except HarnessError as error:
            self.emit(events.HostFailed(message=str(error)))
            self._ends[cell] = events.CellFinished(
                cell=cell, status=CellStatus.INTERRUPTED, reason=str(error)
            )
        if end := self._ends.pop(cell, None):
            for text in () if end.status in LEFT_OUT else self.notes:
                self.emit(events.CellNoteAdded(cell=cell, text=text))
            self.emit(end)

    def _until_done(self, cell: str, placement: WorkerSelector) -> None:
        for tries in range(1, _TRIES + 1):
            try:
                return self._try(cell, placement)
            except WorkerLostError as lost:
                self._ends.pop(cell, None)
                self._stranded.pop(cell, None)
                if placement.fleet.stop.is_set():
                    raise RunStopped from None
                if tries < _TRIES:
                    reason = f"worker {lost.worker} was lost, so the cell was begun again"
                    self.emit(events.CellReset(cell=cell, reason=reason))
        raise HostError(
            f"{_TRIES} workers were lost while they had {cell}. It may take more memory or time "
            "than they are given."
        )

    def _try(self, cell: str, placement: WorkerSelector) -> None:
        clear_artifacts(self.directory.path, cell)
        with placement.builder(cell) as builder:
            if (planned := builder.plans[cell]).status is not CellStatus.READY:
                for error in builder.errors if planned.status is CellStatus.UNAVAILABLE else ():
                    self.emit(events.HostFailed(message=error))
                self.emit(events.CellPlanned(planned=planned))
                self._ends[cell] = events.CellFinished(
                    cell=cell, status=planned.status, reason=planned.reason
                )
                return
            hand_over = self.tests and placement.has_tester(cell, builder)
            done = self._send(cell, builder, "build", hand_over)
        if done.packed:
            with placement.tester(cell, builder) as tester:
                if tester is not builder:
                    tester.fetch(cell, done.packed, builder)
                    with suppress(WorkerLostError):
                        builder.call("discard", cell)
                tested = self._send(cell, tester, "test")
            self._test_on_builder(cell, builder, tested.need_builder)

    def _test_on_builder(self, cell: str, builder: WorkerClient, binaries: set[str]) -> None:
        stranded = self._stranded.get(cell, set())
        named = {binary: [None] for binary, _ in stranded if binary in binaries}
        if not named or not (first := self._ends.pop(cell, None)):
            return
        self._send(cell, builder, "test_on_builder", named)
        if (second := self._ends.get(cell)) and second.status is not CellStatus.INTERRUPTED:
            is_news = second.status in RED or (second.status is CellStatus.PASSED and not stranded)
            stands = second if is_news and first.status not in RED else first
            self._ends[cell] = structs.replace(stands, at=second.at)

    def _send(
        self, cell: str, worker: WorkerClient, method: str, *arguments: object
    ) -> WorkerReply:
        """Have a worker run stages of the cell, and keep the files that it hands back."""
        self.emit(events.CellSentToWorker(cell=cell, machine=str(worker)))
        try:
            reply: WorkerReply = worker.call(method, cell, *arguments)
        finally:
            worker.tell(stop=False)
        if reply.targets is not None:
            self.targets[cell] = reply.targets
        for name, content in reply.logs.items():
            (directory := self.directory.path / LOGS / cell).mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        for name, content in reply.artifacts.items():
            save_artifact(self.directory.path, cell, name, content)
        return reply
