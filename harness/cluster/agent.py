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

from harness.archive import (
    PackOptions,
    PathRewriter,
    PathRewrites,
    extract_archive,
    read_manifest,
    rewrite_paths,
    run_archived_cell,
)
from harness.backends import BACKENDS
from harness.cache import eviction, fetch
from harness.cluster.source_bundle import SourceBundle
from harness.cluster.stages import limited_to, pack, reopen_build
from harness.cmake import SourcePathMapper, read_sources, work_dir
from harness.model import events
from harness.model.errors import RunStopped
from harness.model.matrix import Cell
from harness.model.results import GpuDevice, PlannedCell
from harness.pipeline import (
    BUILD_STAGES,
    STAGES,
    TEST_STAGES,
    CellRun,
    RunContext,
    RunOptions,
    Stage,
    Workspace,
    open_run_context,
    open_workspace,
    plan_on,
    run_cell,
    variables_to_redact,
)
from harness.results import LOGS, RunDirectory, SecretRedactor, clear_artifacts, list_artifacts
from harness.system.files import remove_tree
from harness.system.tempdirs import scratch_dir
from harness.testing import CasesByBinary
from harness.toolchains import PlanningHost, backend_toolchain

SOURCE_BUNDLE = "sources"


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    parcel: SourceBundle
    options: RunOptions
    offline: bool
    pack_options: PackOptions


@dataclass(frozen=True, kw_only=True)
class WorkerInfo:
    host: str
    has_gpu: bool
    runs: frozenset[str]
    """The cells for which it has a GPU."""
    has_sources: bool


@dataclass(frozen=True, kw_only=True)
class WorkerUpdate:
    now: float
    events: Sequence[events.Event]
    has_idle_core: bool
    failed_fast: bool


@dataclass(frozen=True, kw_only=True)
class WorkerReply:
    logs: dict[str, bytes]
    artifacts: dict[str, bytes]
    need_builder: set[str]
    """The binaries that were not run from an archive, because they need build tools."""
    targets: set[str] | None = None
    packed: int | None = None
    """The size of the cell's archive, if its tests are left to another worker."""


class WorkerAgent:
    def __init__(self, order: WorkerConfig, cores: int, directory: Path) -> None:
        self.stop = Event()
        self._order = order
        self._held = held = ExitStack()
        self._began = time.time()
        self._events: SimpleQueue[events.Event] = SimpleQueue()
        self._scratch = held.enter_context(scratch_dir(directory))
        self._renamings: PathRewrites = []
        self._host = PlanningHost(offline=order.offline)
        self._workspace: Workspace | None = None
        self._seals: dict[str, str] = {}
        matrix, options = order.parcel.matrix, order.options
        self._redactor = SecretRedactor(
            variables_to_redact(matrix), partial(rewrite_paths, self._renamings)
        )
        work = work_dir(options.work, matrix.project)
        self._bench = open_run_context(
            replace(options, jobs=options.jobs or cores, work=work),
            matrix.project.source,
            self._host,
            RunDirectory(self._scratch, self._redactor),
            self._events.put,
            self.stop,
            held,
        )
        self._sources = order.parcel.download(self._file(SOURCE_BUNDLE))
        eviction.use(self._sources.prefix, held, self.stop)

    def close(self) -> None:
        self._held.close()
        with suppress(OSError):
            eviction.evict(before=self._began - 1)

    def news(self) -> WorkerUpdate:
        taken = [self._events.get() for _ in range(self._events.qsize())]
        return WorkerUpdate(
            now=time.time(),
            events=[self._redactor.record(event) for event in taken],
            has_idle_core=self._bench.jobserver.idle() > 0,
            failed_fast=self._bench.failed_fast.is_set(),
        )

    def profile(self) -> WorkerInfo:
        def gpus(kind: str) -> list[GpuDevice]:
            seen = backend_toolchain(kind).devices(os.environ, self._host)
            return [device for device in seen if device.architecture != "cpu"]

        def runs(cell: Cell) -> bool:
            can_run = partial(backend_toolchain(cell.backend_kind).can_run, cell)
            return any(map(can_run, devices[cell.backend_kind]))

        cells = self._order.parcel.matrix.cells
        listed = (kind for kind in BACKENDS if backend_toolchain(kind).driver_lists_gpus)
        devices = {kind: gpus(kind) for kind in {*listed, *(c.backend_kind for c in cells)}}
        return WorkerInfo(
            host=socket.gethostname(),
            has_gpu=any(devices.values()),
            runs=frozenset(cell.id for cell in cells if runs(cell)),
            has_sources=self._sources.installed,
        )

    def plan(self) -> tuple[tuple[PlannedCell, ...], tuple[str, ...]]:
        """Once it has the sources: the cells as this host sees them, and the plan's errors."""
        parcel, directory = self._order.parcel, self._sources.prefix
        fetch.fill(directory, self._sources.filler, self.stop)
        self._file(SOURCE_BUNDLE).unlink(missing_ok=True)
        plan = plan_on(self._host, parcel.matrix_in(directory), ())
        sources = read_sources(plan.matrix.project, [])
        self._workspace = workspace = open_workspace(
            self._bench, plan.matrix, sources, self._host, self._held
        )
        originals = SourcePathMapper(workspace.work, sources.snapshot.top)
        back = PathRewriter({new: old for old, new in parcel.places(directory).items()})
        self._renamings.append(lambda text: back(originals(text)))
        return tuple(map(self._redactor.record, plan.cells)), tuple(
            map(self._redactor.text, plan.errors)
        )

    def build(self, id: str, hand_over: bool) -> WorkerReply:
        """Take a cell through every stage, or with `hand_over` as far as an archive."""
        context, file = self._bench, self._file(id)
        stages = BUILD_STAGES if context.options.build_only else STAGES
        if hand_over:
            packing = partial(
                pack, file=file, bundle=self._order.parcel, options=self._order.pack_options
            )
            stages = (*BUILD_STAGES, packing, *TEST_STAGES)
        file.unlink(missing_ok=True)
        context.unfinished.add(id)
        try:
            run_cell(run := self._cell_run(id, context), stages)
        finally:
            context.unfinished.discard(id)
        self._seals[id] = run.built.seal if run.built else ""
        return self._reply(id, packed=file.stat().st_size if file.exists() else None)

    def test(self, id: str) -> WorkerReply:
        """Test a cell whose archive has been brought to this worker."""
        with ExitStack() as held, suppress(RunStopped):
            held.callback(self.discard, id)
            manifest = read_manifest(self._file(id))
            directory = held.enter_context(scratch_dir(self._scratch))
            extract_archive(self._file(id), directory, self.stop)
            build = manifest.cells[0].cargo
            assert build
            run_archived_cell(build, manifest.system, directory, self._bench, self._renamings)
        return self._reply(id)

    def test_on_builder(self, id: str, tests: CasesByBinary) -> WorkerReply:
        """Run those tests of a handed-over cell that need its build tree."""
        reopen: Stage = partial(reopen_build, build_id=self._seals[id])
        run_cell(self._cell_run(id, limited_to(self._bench, id, tests)), (reopen, *TEST_STAGES))
        return self._reply(id)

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

    def _cell_run(self, id: str, context: RunContext) -> CellRun:
        assert self._workspace, "the worker has not planned"
        cell = next(each for each in self._workspace.matrix.cells if each.id == id)
        return CellRun(cell, context, self._workspace)

    def _reply(self, id: str, packed: int | None = None) -> WorkerReply:
        """Return the files that the cell's stages have left here, and remove them."""
        logs = self._scratch / LOGS / id
        reply = WorkerReply(
            logs={file.name: file.read_bytes() for file in logs.glob("*")},
            artifacts={file.name: file.read_bytes() for file in list_artifacts(self._scratch, id)},
            need_builder=self._bench.tests.need_build_tools.pop(id, set()),
            targets=self._bench.targets.get(id),
            packed=packed,
        )
        remove_tree(logs)
        clear_artifacts(self._scratch, id)
        return reply
