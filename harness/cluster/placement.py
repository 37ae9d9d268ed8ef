"""Chooses the worker that builds a cell, and the one that tests it."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness.cluster.worker_client import WorkerClient, WorkerLostError
from harness.cluster.worker_pool import WorkerPool
from harness.model.errors import HostError, RunStopped
from harness.model.results import CellStatus

_WAKING_SECONDS = 0.5


@dataclass(frozen=True)
class WorkerSelector:
    fleet: WorkerPool
    on_device: Collection[str]
    """The cells whose tests want a GPU."""
    wait: float

    @contextmanager
    def builder(self, cell: str) -> Iterator[WorkerClient]:
        """One that can build the cell, with no GPU if possible; else one that says why not."""

        def can(worker: WorkerClient) -> bool:
            return cell in worker.plans and worker.plans[cell].status is CellStatus.READY

        def candidates(live: list[WorkerClient]) -> list[WorkerClient]:
            able = [worker for worker in live if can(worker)]
            if plain := [w for w in able if w.profile and not w.profile.has_gpu]:
                return plain
            if self.fleet.joining:
                return []
            return able if any(map(can, self.fleet.joined)) else [w for w in live if w.plans]

        with self._seat(candidates, f"build {cell}") as worker:
            yield worker

    def has_tester(self, cell: str, builder: WorkerClient) -> bool:
        """Whether another worker has a GPU for it that the builder lacks, or may come with one."""
        fleet = self.fleet
        with fleet.changed:
            while fleet.joining and not self._runners(cell) and not fleet.stop.is_set():
                fleet.changed.wait(_WAKING_SECONDS)
            runners = self._runners(cell)
            return builder not in runners and bool(runners or self._awaits_gpus(cell))

    @contextmanager
    def tester(self, cell: str, builder: WorkerClient) -> Iterator[WorkerClient]:
        def candidates(live: list[WorkerClient]) -> list[WorkerClient]:
            if builder.lost.is_set():
                raise WorkerLostError(builder)
            runners = self._runners(cell)
            if runners or self.fleet.joining or self._awaits_gpus(cell):
                return [worker for worker in live if worker in runners]
            return [builder]

        with (
            self.fleet.wanting("gpu"),
            self._seat(candidates, f"test {cell}", fallback=builder) as worker,
        ):
            yield worker

    def _runners(self, cell: str) -> list[WorkerClient]:
        return [w for w in self.fleet.joined if w.profile and cell in w.profile.runs]

    def _awaits_gpus(self, cell: str) -> bool:
        if cell not in self.on_device or not (pool := self.fleet.pools.get("gpu")):
            return False
        return not any(pool.owns(worker.name) for worker in self.fleet.joined)

    @contextmanager
    def _seat(
        self,
        candidates: Callable[[list[WorkerClient]], list[WorkerClient]],
        deed: str,
        fallback: WorkerClient | None = None,
    ) -> Iterator[WorkerClient]:
        fleet = self.fleet
        with fleet.changed:
            since = time.monotonic()
            while True:
                if fleet.stop.is_set():
                    raise RunStopped
                able = candidates([w for w in fleet.joined if not w.lost.is_set()])
                if free := [w for w in able if w is fallback or _is_free(w)]:
                    break
                if able or fleet.joining:
                    since = time.monotonic()
                elif time.monotonic() - since > self.wait:
                    raise HostError(
                        f"no worker came in {self.wait:g} s that could {deed}. "
                        "Start one, or raise wait in a cluster file."
                    )
                fleet.changed.wait(_WAKING_SECONDS)
            worker = min(free, key=lambda each: each.cells / each.cores)
            worker.cells, worker.has_room = worker.cells + 1, False
        try:
            yield worker
        finally:
            with fleet.changed:
                worker.cells -= 1
                fleet.changed.notify_all()


def _is_free(worker: WorkerClient) -> bool:
    """A cell is added only where a core is idle, so that later workers find some left."""
    return not worker.cells or (worker.has_room and worker.cells < 2 * worker.cores)
