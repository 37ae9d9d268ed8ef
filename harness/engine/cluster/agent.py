"""A run's part on one worker. Its cells share the worker's cores as those of a local run do."""

import os
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Event

from harness.backends import BACKENDS
from harness.cmake.paths import Originals
from harness.cmake.places import work_folder
from harness.cmake.sources import read_sources
from harness.engine.archive.contents import Wishes
from harness.engine.archive.relocation import Renaming
from harness.engine.archive.unpacking import read_manifest, unpack
from harness.engine.archive.visit import Renamings, Visit, renamed
from harness.engine.cluster.handover import Handover, Leftovers
from harness.engine.cluster.parcel import Parcel
from harness.engine.context import Context, Options, open_bench, open_context
from harness.engine.pipeline import Pipeline
from harness.engine.planning import plan_on
from harness.engine.running import variables
from harness.model import events
from harness.model.errors import Stopped
from harness.model.matrix import Cell
from harness.model.results import Device, PlannedCell
from harness.record.folder import LOGS, RunFolder
from harness.record.masking import Mask
from harness.system import fetch, usage
from harness.system.files import remove_tree
from harness.system.scratch import scratch_folder
from harness.testing.selection import Named
from harness.toolchains.backends import backend_toolchain
from harness.toolchains.host import Host

PARCEL = "sources"


@dataclass(frozen=True, kw_only=True)
class Order:
    parcel: Parcel
    options: Options
    offline: bool
    wishes: Wishes


@dataclass(frozen=True, kw_only=True)
class Profile:
    host: str
    has_gpu: bool
    runs: frozenset[str]
    """The cells for which it has a GPU."""
    has_sources: bool


@dataclass(frozen=True, kw_only=True)
class News:
    now: float
    events: Sequence[events.Event]
    has_idle_core: bool
    failed_fast: bool


@dataclass(frozen=True, kw_only=True)
class Done:
    logs: dict[str, bytes]
    targets: set[str] | None = None
    packed: int | None = None
    """The size of the cell's archive, if its tests are left to another worker."""


class Agent:
    def __init__(self, order: Order, cores: int, folder: Path) -> None:
        self.stop = Event()
        self._order = order
        self._held = held = ExitStack()
        self._began = time.time()
        self._events: SimpleQueue[events.Event] = SimpleQueue()
        self._scratch = held.enter_context(scratch_folder(folder))
        self._renamings: Renamings = []
        self._host = Host(offline=order.offline)
        self._context: Context | None = None
        self._seals: dict[str, str] = {}
        matrix, options = order.parcel.matrix, order.options
        self._mask = Mask(variables(matrix), partial(renamed, self._renamings))
        work = work_folder(options.work, matrix.project)
        self._bench = open_bench(
            replace(options, jobs=options.jobs or cores, work=work),
            matrix.project.source,
            self._host,
            RunFolder(self._scratch, self._mask),
            self._events.put,
            self.stop,
            held,
        )
        self._sources = order.parcel.download(self._file(PARCEL))
        usage.use(self._sources.prefix, held, self.stop)

    def close(self) -> None:
        self._held.close()
        with suppress(OSError):
            usage.evict(before=self._began - 1)

    def news(self) -> News:
        taken = [self._events.get() for _ in range(self._events.qsize())]
        return News(
            now=time.time(),
            events=[self._mask.record(event) for event in taken],
            has_idle_core=self._bench.slots.idle() > 0,
            failed_fast=self._bench.failed_fast.is_set(),
        )

    def profile(self) -> Profile:
        def gpus(kind: str) -> list[Device]:
            seen = backend_toolchain(kind).devices(os.environ, self._host)
            return [device for device in seen if device.architecture != "cpu"]

        def runs(cell: Cell) -> bool:
            can_run = partial(backend_toolchain(cell.backend_kind).can_run, cell)
            return any(map(can_run, devices[cell.backend_kind]))

        cells = self._order.parcel.matrix.cells
        listed = (kind for kind in BACKENDS if backend_toolchain(kind).driver_lists_gpus)
        devices = {kind: gpus(kind) for kind in {*listed, *(c.backend_kind for c in cells)}}
        return Profile(
            host=socket.gethostname(),
            has_gpu=any(devices.values()),
            runs=frozenset(cell.id for cell in cells if runs(cell)),
            has_sources=self._sources.installed,
        )

    def plan(self) -> tuple[tuple[PlannedCell, ...], tuple[str, ...]]:
        """Once it has the sources: the cells as this host sees them, and the plan's errors."""
        parcel, folder = self._order.parcel, self._sources.prefix
        fetch.fill(folder, self._sources.filler, self.stop)
        self._file(PARCEL).unlink(missing_ok=True)
        plan = plan_on(self._host, parcel.matrix_in(folder), ())
        sources = read_sources(plan.matrix.project, [])
        self._context = context = open_context(
            self._bench, plan.matrix, sources, self._host, self._held
        )
        originals = Originals(context.work, sources.snapshot.top)
        back = Renaming({new: old for old, new in parcel.places(folder).items()})
        self._renamings.append(lambda text: back(originals(text)))
        return tuple(map(self._mask.record, plan.cells)), tuple(map(self._mask.text, plan.errors))

    def build(self, id: str, hand_over: bool) -> Done:
        """Takes a cell through every stage, or with `hand_over` as far as an archive."""
        context = self._context
        assert context, "the worker has not planned"
        cell = next(each for each in context.matrix.cells if each.id == id)
        file = self._file(id)
        file.unlink(missing_ok=True)
        context.unfinished.add(id)
        try:
            if hand_over:
                handover = Handover(cell, context, file, self._order.parcel, self._order.wishes)
                handover.run()
                self._seals[id] = handover.seal
            else:
                Pipeline(cell, context, tests=not context.options.build_only).run()
        finally:
            context.unfinished.discard(id)
        size = file.stat().st_size if file.exists() else None
        return Done(logs=self._logs(id), targets=context.targets.get(id), packed=size)

    def test(self, id: str) -> None:
        """Of a cell whose archive is here."""
        with ExitStack() as held, suppress(Stopped):
            held.callback(self.discard, id)
            manifest = read_manifest(self._file(id))
            folder = held.enter_context(scratch_folder(self._scratch))
            unpack(self._file(id), folder, self.stop)
            Visit(manifest.cells[0], manifest.system, folder, self._bench, self._renamings).run()

    def test_leftovers(self, id: str, named: Named) -> None:
        """Of a cell that it has handed over."""
        assert self._context
        Leftovers(id, self._seals[id], named, self._context).run()

    def read(self, name: str, offset: int, size: int) -> bytes:
        with self._file(name).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def write(self, name: str, offset: int, content: bytes) -> None:
        with self._file(name).open("ab" if offset else "wb") as file:
            file.write(content)

    def discard(self, name: str) -> None:
        self._file(name).unlink(missing_ok=True)

    def _file(self, name: str) -> Path:
        return self._scratch / f"{name}.tar.gz"

    def _logs(self, id: str) -> dict[str, bytes]:
        folder = self._scratch / LOGS / id
        logs = {file.name: file.read_bytes() for file in folder.glob("*")}
        remove_tree(folder)
        return logs
