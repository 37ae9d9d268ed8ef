"""One worker, as the machine that leads the run sees it."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from contextlib import suppress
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
_WAKING_SECONDS = 0.2


class WorkerLostError(Exception):
    """A worker has gone, with what it was doing."""

    def __init__(self, worker: "WorkerClient") -> None:
        self.worker = worker


class WorkerClient:
    def __init__(
        self,
        client: Client,
        address: str,
        name: str,
        cores: int,
        emit: Emit,
        on_silence: Callable[[], None],
    ) -> None:
        """`on_silence` is called before a failure to reach it is taken for its loss."""
        self.address, self.name, self.cores = address, name, cores
        self.lost = Event()
        self.profile: WorkerInfo | None = None
        self.plans: Mapping[str, PlannedCell] = {}
        self.errors: tuple[str, ...] = ()
        self.cells = 0
        self.has_room = False
        """It had an idle core, and has been given nothing since."""
        self.failed_fast = False
        self._client, self._emit, self._on_silence = client, emit, on_silence
        self._key = uuid.uuid4().hex
        self._telling = Lock()

    def __str__(self) -> str:
        host = f"{self.profile.host} " if self.profile else ""
        return f"{host}({self.name})" if host else self.name

    def open(self, order: WorkerConfig, release: str) -> None:
        """Raises HostError if it cannot serve."""
        theirs = self._result(self._task(_release_there()))
        if theirs != release:
            has = f"has matrix-harness {theirs}" if theirs else "lacks matrix-harness"
            raise HostError(f"it {has}. Install version {release} there.")
        self._result(self._task(rpc.open_agent, self._key, order))

    def plan(self, sources: Path, profile: WorkerInfo) -> None:
        if not profile.has_sources:
            self._upload(sources)
        cells, self.errors = self.call("plan")
        self.plans = {cell.id: cell for cell in cells}

    def call(self, method: str, *arguments: Any) -> Any:
        """Of its agent. Raises Lost, Stopped, or the agent's own error."""
        return self._result(self._task(rpc.call, self._key, method, *arguments))

    def fetch(self, name: str, size: int, other: "WorkerClient") -> None:
        """Has Dask bring a file from the other worker, straight and a piece at a time."""
        for offset in range(0, size, _CHUNK):
            piece = other._task(rpc.call, other._key, "read", name, offset, _CHUNK)
            self._result(self._task(rpc.call, self._key, "write", name, offset, piece), other)

    def tell(self, *, stop: bool) -> None:
        """Passes on what has happened there. Raises Lost."""
        ask = partial(self._client.run, rpc.news, self._key, stop, workers=[self.address])
        with self._telling:
            news: WorkerUpdate = self._unless_lost(lambda: ask()[self.address])
            behind = time.time() - news.now  # Its clock may be off.
            for event in news.events:
                self._emit(structs.replace(event, at=event.at + behind))
            self.has_room, self.failed_fast = news.has_idle_core, news.failed_fast

    def abandon(self) -> None:
        """Has it stop if it can still hear, and waits for no answer."""
        with suppress(WorkerLostError):
            fire_and_forget(self._task(rpc.close_agent, self._key))
        self.lost.set()

    def close(self) -> None:
        with suppress(
            WorkerLostError, HarnessError
        ):  # If it does not hear, it gives the run up by itself.
            self._result(self._task(rpc.close_agent, self._key))

    def _upload(self, sources: Path) -> None:
        # As an argument, a piece would stay in the scheduler's memory.
        scatter = partial(self._client.scatter, workers=[self.address], hash=False, direct=False)
        with sources.open("rb") as file:
            while piece := file.read(_CHUNK):
                sent = self._unless_lost(partial(scatter, piece))
                self.call("write", SOURCE_BUNDLE, file.tell() - len(piece), sent)

    def _task(self, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        key = f"harness-{uuid.uuid4().hex}"
        submit = partial(self._client.submit, key=key, workers=[self.address])
        return self._unless_lost(partial(submit, function, *arguments))

    def _result(self, task: "Future[Any]", *sources: "WorkerClient") -> Any:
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
        """Dask waits long for a worker that has gone, and for a task that is bound to one, for
        ever. Then it has many errors to say so."""
        answer: futures.Future[_T] = futures.Future()

        def work() -> None:
            try:
                answer.set_result(ask())
            except BaseException as error:
                answer.set_exception(error)

        self._check(others)
        Thread(target=work, daemon=True).start()
        while not futures.wait([answer], _WAKING_SECONDS).done:
            self._check(others)
        if answer.exception():
            self._on_silence()
            self.lost.set()
        self._check(others)
        return answer.result()

    def _check(self, others: Sequence["WorkerClient"]) -> None:
        for each in (self, *others):
            if each.lost.is_set():
                raise WorkerLostError(each)


def _release_there() -> Callable[[], str | None]:
    """A local function is sent whole, so it also runs where the harness is not installed."""

    def release() -> str | None:
        from importlib.metadata import distributions

        return next((each.version for each in distributions(name="matrix-harness")), None)

    return release
