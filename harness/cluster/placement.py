"""Chooses the worker that builds a cell, and the one that tests it."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from harness.cluster.worker_client import WorkerClient, WorkerLostError
from harness.cluster.worker_pool import WorkerPool
from harness.model.errors import HostError, RunStopped
from harness.model.results import CellStatus

_POLL_SECONDS = 0.5
_WorkerFilter = Callable[[list[WorkerClient]], list[WorkerClient]]


@dataclass(frozen=True)
class WorkerSelector:
    """The part of a cluster run that picks a free worker to build or to test each cell."""

    pool: WorkerPool
    on_device: Collection[str]
    """The tests of these cells need a GPU."""
    wait: float
    """A cell waits this many seconds for a suitable worker to join."""

    def builder(self, cell: str) -> AbstractContextManager[WorkerClient]:
        """Reserve a worker that can build the cell, preferably one without a GPU.

        If no worker can build the cell, reserve one whose plan says why.
        """

        def can_build(worker: WorkerClient) -> bool:
            return cell in worker.plans and worker.plans[cell].status is CellStatus.READY

        def candidates(live: list[WorkerClient]) -> list[WorkerClient]:
            able = [worker for worker in live if can_build(worker)]
            if without_gpu := [w for w in able if w.info and not w.info.has_gpu]:
                return without_gpu
            if self.pool.joining:
                return []
            return able if any(map(can_build, self.pool.joined)) else [w for w in live if w.plans]

        return self._reserve(candidates, f"build {cell}")

    def has_tester(self, cell: str, builder: WorkerClient) -> bool:
        """Return whether the cell needs another worker's GPU, now or once that worker joins."""
        pool = self.pool
        with pool.changed:
            while pool.joining and not self._testers(cell) and not pool.stop.is_set():
                pool.changed.wait(_POLL_SECONDS)
            testers = self._testers(cell)
            return builder not in testers and bool(testers or self._awaits_gpus(cell))

    @contextmanager
    def tester(self, cell: str, builder: WorkerClient) -> Iterator[WorkerClient]:
        """Reserve a worker with a GPU for the cell, or the builder if none has or will have one."""

        def candidates(live: list[WorkerClient]) -> list[WorkerClient]:
            if builder.lost.is_set():
                raise WorkerLostError(builder)
            testers = self._testers(cell)
            if testers or self.pool.joining or self._awaits_gpus(cell):
                return [worker for worker in live if worker in testers]
            return [builder]

        action = f"test {cell}"
        with self.pool.demanding("gpu"), self._reserve(candidates, action, builder) as worker:
            yield worker

    def _testers(self, cell: str) -> list[WorkerClient]:
        return [w for w in self.pool.joined if w.info and cell in w.info.runnable_cells]

    def _awaits_gpus(self, cell: str) -> bool:
        """Return whether the cell needs a GPU, and Slurm's first GPU worker has yet to join."""
        if cell not in self.on_device or not (jobs := self.pool.slurm_pools.get("gpu")):
            return False
        return not any(jobs.owns(worker.name) for worker in self.pool.joined)

    @contextmanager
    def _reserve(
        self, candidates: _WorkerFilter, action: str, fallback: WorkerClient | None = None
    ) -> Iterator[WorkerClient]:
        """Wait until a candidate is free, and count one more cell on it during the block."""
        pool = self.pool
        with pool.changed:
            since = time.monotonic()
            while True:
                if pool.stop.is_set():
                    raise RunStopped
                able = candidates([w for w in pool.joined if not w.lost.is_set()])
                if free := [w for w in able if w is fallback or _is_free(w)]:
                    break
                if able or pool.joining:
                    since = time.monotonic()
                elif time.monotonic() - since > self.wait:
                    raise HostError(
                        f"no worker came in {self.wait:g} s that could {action}. "
                        "Start a worker, or raise `wait` in a cluster file."
                    )
                pool.changed.wait(_POLL_SECONDS)
            worker = min(free, key=lambda each: each.cells / each.cores)
            worker.cells, worker.has_room = worker.cells + 1, False
        try:
            yield worker
        finally:
            with pool.changed:
                worker.cells -= 1
                pool.changed.notify_all()


def _is_free(worker: WorkerClient) -> bool:
    """Return whether a worker can take a cell. It needs an idle core, so later workers get some."""
    return not worker.cells or (worker.has_room and worker.cells < 2 * worker.cores)
