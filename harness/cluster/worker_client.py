"""Calls one worker from the machine that started the run, and notices when the worker is lost."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker, fire_and_forget
from msgspec import structs

from harness.cluster import rpc
from harness.cluster.agent import SOURCE_BUNDLE, WorkerConfig, WorkerInfo, WorkerUpdate
from harness.model.errors import HarnessError, HostError, RunStopped
from harness.model.events import Emit
from harness.model.results import PlannedCell

_T = TypeVar("_T")
_CHUNK = 16 * 2**20
_POLL_SECONDS = 0.2


class WorkerLostError(Exception):
    """A worker has gone away, and its work in progress is lost."""

    def __init__(self, worker: "WorkerClient") -> None:
        self.worker = worker


@dataclass(eq=False)
class WorkerClient:
    """The coordinator's handle on one worker, through which it calls that worker's agent."""

    client: Client
    address: str
    name: str
    cores: int
    emit: Emit
    check_scheduler: Callable[[], None]
    """This is called before a failure to reach the worker is taken to mean that it is lost."""
    lost: Event = field(default_factory=Event)
    info: WorkerInfo | None = None
    plans: Mapping[str, PlannedCell] = field(default_factory=dict)
    errors: tuple[str, ...] = ()
    cells: int = 0
    """The worker is running this many cells."""
    has_room: bool = False
    """If true, the worker had an idle core at the last poll, and has been given nothing since."""
    failed_fast: bool = False
    _key: str = field(default_factory=lambda: uuid.uuid4().hex)
    _polling: Lock = field(default_factory=Lock)

    def __str__(self) -> str:
        return f"{self.info.host} ({self.name})" if self.info else self.name

    def open(self, config: WorkerConfig, version: str) -> None:
        """Start the run's agent on the worker. Raise HostError if the worker cannot be used."""
        installed = self._result(self._task(_version_probe()))
        if installed != version:
            has = f"has matrix-harness {installed}" if installed else "has no matrix-harness"
            raise HostError(f"it {has}. Install version {version} there.")
        self._result(self._task(rpc.open_agent, self._key, config))

    def plan(self, sources: Path, info: WorkerInfo) -> None:
        """Send the sources unless the worker has them, and have the worker plan the cells."""
        if not info.has_sources:
            self._upload(sources)
        cells, self.errors = self.call("plan")
        self.plans = {cell.id: cell for cell in cells}

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the agent. Raise WorkerLostError, RunStopped or the agent's error."""
        return self._result(self._task(rpc.call, self._key, method, *arguments))

    def fetch(self, name: str, size: int, other: "WorkerClient") -> None:
        """Have Dask copy a file directly from another worker, one piece at a time."""
        for offset in range(0, size, _CHUNK):
            piece = other._task(rpc.call, other._key, "read", name, offset, _CHUNK)
            self._result(self._task(rpc.call, self._key, "write", name, offset, piece), other)

    def poll(self, *, stop: bool) -> None:
        """Fetch the worker's new events and emit them. Raise WorkerLostError if it has gone."""
        ask = partial(self.client.run, rpc.poll, self._key, stop, workers=[self.address])
        with self._polling:
            update: WorkerUpdate = self._unless_lost(lambda: ask()[self.address])
            behind = time.time() - update.now  # The worker's clock may be off.
            for event in update.events:
                self.emit(structs.replace(event, at=event.at + behind))
            self.has_room, self.failed_fast = update.has_idle_core, update.failed_fast

    def abandon(self) -> None:
        """Tell the worker to stop if it can still be reached, and wait for no answer."""
        with suppress(WorkerLostError):
            fire_and_forget(self._task(rpc.close_agent, self._key))
        self.lost.set()

    def close(self) -> None:
        """End the run on the worker. A worker that misses this call gives the run up by itself."""
        with suppress(WorkerLostError, HarnessError):
            self._result(self._task(rpc.close_agent, self._key))

    def _upload(self, sources: Path) -> None:
        # As an argument, a piece would stay in the scheduler's memory.
        scatter = partial(self.client.scatter, workers=[self.address], hash=False, direct=False)
        with sources.open("rb") as file:
            while piece := file.read(_CHUNK):
                sent = self._unless_lost(partial(scatter, piece))
                self.call("write", SOURCE_BUNDLE, file.tell() - len(piece), sent)

    def _task(self, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        key = f"harness-{uuid.uuid4().hex}"
        submit = partial(self.client.submit, key=key, workers=[self.address])
        return self._unless_lost(partial(submit, function, *arguments))

    def _result(self, task: "Future[Any]", *sources: "WorkerClient") -> Any:
        """Wait for a task, and return its result or raise its error."""
        try:
            error = self._unless_lost(task.exception, *sources)
            if isinstance(error, HarnessError | RunStopped):
                raise error
            if task.status == "error" and not isinstance(error, rpc.AgentGoneError | KilledWorker):
                raise HostError(f"worker {self} failed ({type(error).__name__}: {error}).")
            return self._unless_lost(task.result)
        finally:
            task.release()

    def _unless_lost(self, ask: Callable[[], _T], *others: "WorkerClient") -> _T:
        """Call Dask in a thread, and raise WorkerLostError once one of the workers is lost.

        Dask waits long for a worker that has gone, and forever for a task that is bound to one. It
        then reports the loss with any of many errors.
        """
        answer: futures.Future[_T] = futures.Future()

        def work() -> None:
            try:
                answer.set_result(ask())
            except BaseException as error:
                answer.set_exception(error)

        self._raise_if_lost(others)
        Thread(target=work, daemon=True).start()
        while not futures.wait([answer], _POLL_SECONDS).done:
            self._raise_if_lost(others)
        if answer.exception():
            self.check_scheduler()
            self.lost.set()
        self._raise_if_lost(others)
        return answer.result()

    def _raise_if_lost(self, others: Sequence["WorkerClient"]) -> None:
        for each in (self, *others):
            if each.lost.is_set():
                raise WorkerLostError(each)


def _version_probe() -> Callable[[], str | None]:
    """Return a function that finds the version of the harness on a worker.

    A local function is sent whole, so it also runs where the harness is not installed.
    """

    def version() -> str | None:
        from importlib.metadata import distributions

        return next((each.version for each in distributions(name="matrix-harness")), None)

    return version
