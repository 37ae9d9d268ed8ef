"""Keeps track of a run's workers as they join and are lost."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from threading import Condition, Event, Thread

from harness.cluster.agent import WorkerConfig
from harness.cluster.connection import DaskConnection
from harness.cluster.slurm import SlurmJobPool
from harness.cluster.worker_client import WorkerClient, WorkerLostError
from harness.model.errors import HarnessError, HostError, RunStopped
from harness.model.events import Emit, InstallProgressed
from harness.model.results import counted

_POLL_SECONDS = 0.25
_REFRESH_SECONDS = 0.5
_CLOSING_SECONDS = 20
_MOST_JOINS = 3


@dataclass
class WorkerPool:
    """The workers of a run, which a thread keeps track of as they join and are lost."""

    connection: DaskConnection
    slurm_pools: Mapping[str, SlurmJobPool]
    config: WorkerConfig
    sources: Path
    emit: Emit
    stop: Event
    error: str | None = None
    """This is the error that has ended the run, if any."""
    joining: set[WorkerClient] = field(default_factory=set)
    joined: list[WorkerClient] = field(default_factory=list)
    """This includes lost workers, which show what kind of worker may come back."""
    changed: Condition = field(default_factory=Condition)
    """This guards the workers, and is notified of any change in them."""
    _demand: Counter[str] = field(default_factory=Counter)
    """This counts, for each Slurm pool, the cells that have work for it."""
    _by_address: dict[str, WorkerClient] = field(default_factory=dict)
    _join_counts: Counter[str] = field(default_factory=Counter)
    _refused: dict[str, str] = field(default_factory=dict)
    _closed: Event = field(default_factory=Event)
    _threads: list[Thread] = field(default_factory=list)

    @property
    def failed_fast(self) -> bool:
        """Return whether --fail-fast has stopped any worker."""
        return any(worker.failed_fast for worker in self.joined)

    def start(self) -> None:
        """Start using the workers that are present, and watch for others."""
        self._refresh()
        if not self._by_address:
            self.emit(InstallProgressed(name="cluster", text="waiting for a worker", finished=True))
        self._spawn(self._keep_refreshing)

    def close(self) -> None:
        """Stop watching, and give the workers a short time to end the run."""
        self._closed.set()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    @contextmanager
    def demanding(self, pool: str) -> Iterator[None]:
        """Count one more cell that needs this Slurm pool, or the only one, during the block."""
        pool = pool if pool in self.slurm_pools else next(iter(self.slurm_pools), pool)
        with self.changed:
            self._demand[pool] += 1
        try:
            yield
        finally:
            with self.changed:
                self._demand[pool] -= 1

    def _spawn(self, target: Callable[..., None], *arguments: object) -> None:
        self._threads.append(thread := Thread(target=target, args=arguments, daemon=True))
        thread.start()

    def _keep_refreshing(self) -> None:
        with self._stopping_on_error():
            while not self._closed.wait(_REFRESH_SECONDS):
                self._refresh()

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """Stop the run on an error in a background thread, which no one would see otherwise."""
        try:
            yield
        except (HostError, OSError) as error:
            self.error = str(HostError.from_os(error) if isinstance(error, OSError) else error)
            self.stop.set()
            # The workers' events can no longer be fetched, or no longer be recorded.
            for worker in list(self._by_address.values()):
                worker.abandon()

    def _check_scheduler(self) -> None:
        """Stop the run if the scheduler has gone, so that no silent worker is taken for lost."""
        if not self.stop.is_set():
            with self._stopping_on_error():
                self.connection.workers()

    def _refresh(self) -> None:
        """Ask the scheduler which workers are new or gone, and scale the Slurm pools."""
        present = self.connection.workers()
        if self._by_address.keys() - present.keys():
            # A scheduler that is closing sends its workers away first, and then answers no more.
            self._closed.wait(_REFRESH_SECONDS)
            present = self.connection.workers()
        with self.changed:
            for address, worker in list(self._by_address.items()):
                if address not in present or worker.lost.is_set():
                    self._by_address.pop(address).lost.set()
            for address in present.keys() - self._by_address.keys() - self._refused.keys():
                self._add_worker(address, *present[address])
            self.changed.notify_all()
        if present and present.keys() <= self._refused.keys():
            raise HostError(next(iter(self._refused.values())))
        names = [name for name, _ in present.values()]
        for name, pool in self.slurm_pools.items():
            pool.scale(0 if self.stop.is_set() else self._demand[name], names)

    def _add_worker(self, address: str, name: str, cores: int) -> None:
        self._join_counts[address] += 1
        if self._join_counts[address] > _MOST_JOINS:
            self._refuse(address, name, "it keeps being lost. See its log, and the scheduler's.")
            return
        cores = self.config.options.jobs or cores
        client = self.connection.client
        worker = WorkerClient(client, address, name, cores, self.emit, self._check_scheduler)
        self._by_address[address] = worker
        self.joining.add(worker)
        self._spawn(self._start_worker, worker)

    def _refuse(self, address: str, name: str, why: str) -> None:
        self._refused[address] = f"worker {name} cannot be used: {why}"
        self._report(name, f"cannot be used: {why}")

    def _start_worker(self, worker: WorkerClient) -> None:
        try:
            worker.open(self.config, version("matrix-harness"))
            self._spawn(self._keep_polling, worker)
            self._join(worker)
        except (WorkerLostError, RunStopped):
            pass
        except (HarnessError, OSError) as error:
            self._refuse(worker.address, worker.name, str(error))
            worker.lost.set()
        finally:
            with self.changed:
                self.joining.discard(worker)
                self.changed.notify_all()

    def _join(self, worker: WorkerClient) -> None:
        """Learn what a new worker can do. It plans the cells, unless it is only there to test."""
        worker.info = info = worker.call("describe")
        gpus = self.slurm_pools.get("gpu")
        if not (gpus and gpus.owns(worker.name) and "cpu" in self.slurm_pools):
            worker.plan(self.sources, info)
        with self.changed:
            self.joined.append(worker)
        has = counted(worker.cores, "core") + " and a GPU" * info.has_gpu
        self._report(str(worker), f"joined with {has}")

    def _keep_polling(self, worker: WorkerClient) -> None:
        with suppress(WorkerLostError), self._stopping_on_error():
            while not self._closed.wait(_POLL_SECONDS):
                worker.poll(stop=self.stop.is_set())
                if worker.failed_fast:
                    self.stop.set()
                with self.changed:
                    self.changed.notify_all()
            worker.close()

    def _report(self, worker: str, text: str) -> None:
        if not self._closed.is_set():
            self.emit(InstallProgressed(name=f"worker {worker}", text=text, finished=True))
