"""The workers of a run as they come and go."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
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

_TELLING_SECONDS = 0.25
_LOOKING_SECONDS = 0.5
_CLOSING_SECONDS = 20
_MOST_JOININGS = 3


class WorkerPool:
    def __init__(
        self,
        connection: DaskConnection,
        pools: Mapping[str, SlurmJobPool],
        order: WorkerConfig,
        sources: Path,
        emit: Emit,
        stop: Event,
    ) -> None:
        self._demand: Counter[str] = Counter()
        """By pool, the cells that have work for it."""
        self.error: str | None = None
        """What has ended the run."""
        self._connection, self.pools = connection, pools
        self._order, self._sources = order, sources
        self._emit, self.stop = emit, stop
        self.joining: set[WorkerClient] = set()
        self.joined: list[WorkerClient] = []
        """Lost ones too, which tell what may come back."""
        self._at: dict[str, WorkerClient] = {}
        self._joinings: Counter[str] = Counter()
        self._refused: dict[str, str] = {}
        self.changed = Condition()
        """Guards the workers, and tells of any change in them."""
        self._over = Event()
        self._threads: list[Thread] = []

    @property
    def failed_fast(self) -> bool:
        return any(worker.failed_fast for worker in self.joined)

    def start(self) -> None:
        self._look()
        if not self._at:
            self._emit(
                InstallProgressed(name="cluster", text="waiting for a worker", finished=True)
            )
        self._spawn(self._keep_looking)

    def close(self) -> None:
        self._over.set()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    @contextmanager
    def wanting(self, pool: str) -> Iterator[None]:
        pool = pool if pool in self.pools or not self.pools else next(iter(self.pools))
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

    def _keep_looking(self) -> None:
        with self._ending_the_run():
            while not self._over.wait(_LOOKING_SECONDS):
                self._look()

    @contextmanager
    def _ending_the_run(self) -> Iterator[None]:
        """For a thread, whose error no one would see."""
        try:
            yield
        except (HostError, OSError) as error:
            self.error = str(HostError.from_os(error) if isinstance(error, OSError) else error)
            self.stop.set()
            # What they tell cannot be heard, or not be recorded.
            for worker in list(self._at.values()):
                worker.abandon()

    def _check_scheduler(self) -> None:
        """Without it every worker is silent, and none of them is lost."""
        if not self.stop.is_set():
            with self._ending_the_run():
                self._connection.workers()

    def _look(self) -> None:
        present = self._connection.workers()
        if self._at.keys() - present.keys():
            # A scheduler that is closing sends its workers away first, and then answers no more.
            self._over.wait(_LOOKING_SECONDS)
            present = self._connection.workers()
        with self.changed:
            for address, worker in list(self._at.items()):
                if address not in present or worker.lost.is_set():
                    self._at.pop(address).lost.set()
            for address in present.keys() - self._at.keys() - self._refused.keys():
                self._enlist(address, *present[address])
            self.changed.notify_all()
        if present and present.keys() <= self._refused.keys():
            raise HostError(next(iter(self._refused.values())))
        names = [name for name, _ in present.values()]
        for name, pool in self.pools.items():
            pool.tend(0 if self.stop.is_set() else self._demand[name], names)

    def _enlist(self, address: str, name: str, cores: int) -> None:
        self._joinings[address] += 1
        if self._joinings[address] > _MOST_JOININGS:
            self._refuse(address, name, "it keeps being lost. See its log, and the scheduler's.")
            return
        cores = self._order.options.jobs or cores
        client = self._connection.client
        worker = WorkerClient(client, address, name, cores, self._emit, self._check_scheduler)
        self._at[address] = worker
        self.joining.add(worker)
        self._spawn(self._serve, worker)

    def _refuse(self, address: str, name: str, why: str) -> None:
        self._refused[address] = f"worker {name} cannot serve: {why}"
        self._say(name, f"cannot serve: {why}")

    def _serve(self, worker: WorkerClient) -> None:
        try:
            worker.open(self._order, version("matrix-harness"))
            self._spawn(self._listen, worker)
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
        worker.profile = profile = worker.call("profile")
        gpus = self.pools.get("gpu")
        if not (gpus and gpus.owns(worker.name) and "cpu" in self.pools):
            worker.plan(self._sources, profile)
        with self.changed:
            self.joined.append(worker)
        has = counted(worker.cores, "core") + " and a GPU" * profile.has_gpu
        self._say(str(worker), f"joined with {has}")

    def _listen(self, worker: WorkerClient) -> None:
        with suppress(WorkerLostError), self._ending_the_run():
            while not self._over.wait(_TELLING_SECONDS):
                worker.tell(stop=self.stop.is_set())
                if worker.failed_fast:
                    self.stop.set()
                with self.changed:
                    self.changed.notify_all()
            worker.close()

    def _say(self, worker: str, text: str) -> None:
        if not self._over.is_set():
            self._emit(InstallProgressed(name=f"worker {worker}", text=text, finished=True))
