"""Does a run's work on one worker, whose cores the cells share as they do in a local run."""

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

from msgspec import structs

from harness.archive import PackOptions, PathRewriter, TempPathRestorer, run_single_cell
from harness.backends import BACKENDS
from harness.cache import eviction, fetch
from harness.cluster.source_bundle import SourceBundle
from harness.cluster.stages import pack, reopen_build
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
    ProjectWorkspace,
    RunContext,
    RunOptions,
    open_run_context,
    open_workspace,
    plan_on,
    run_cell,
    variables_to_redact,
)
from harness.results import LOGS, RunDirectory, SecretRedactor, artifacts_by_name, clear_artifacts
from harness.system.files import remove_tree
from harness.system.tempdirs import scratch_dir
from harness.testing import CasesByBinary
from harness.toolchains import PlanningHost, backend_toolchain

SOURCE_BUNDLE = "sources"


@dataclass(frozen=True)
class WorkerConfig:
    """The sources, matrix and options of a run, as they are sent to each worker."""

    bundle: SourceBundle
    options: RunOptions
    offline: bool
    pack_options: PackOptions


@dataclass(frozen=True, kw_only=True)
class WorkerInfo:
    """A worker's description of itself: its host, its GPUs, and whether it has the sources."""

    host: str
    has_gpu: bool
    runnable_cells: frozenset[str]
    """The worker has a GPU for each of these cells."""
    has_sources: bool


@dataclass(frozen=True, kw_only=True)
class WorkerUpdate:
    """A worker's answer to a poll: its new events, its clock, and whether it can take more work."""

    now: float
    events: Sequence[events.Event]
    has_idle_core: bool
    failed_fast: bool


@dataclass(frozen=True, kw_only=True)
class WorkerReply:
    """The files and facts that a worker returns after it has run stages of a cell."""

    logs: dict[str, bytes]
    artifacts: dict[str, bytes]
    need_builder: set[str]
    """These binaries were not run from the archive, because they need build tools."""
    targets: set[str] | None = None
    archive_size: int | None = None
    """This is the size of the cell's archive, if its tests are left to another worker."""


class WorkerAgent:
    """The object on a Dask worker that builds and tests cells for one run."""

    def __init__(self, config: WorkerConfig, cores: int, directory: Path) -> None:
        self.stop = Event()
        self._config = config
        self._held = held = ExitStack()
        self._began = time.time()
        self._events: SimpleQueue[events.Event] = SimpleQueue()
        self._scratch = held.enter_context(scratch_dir(directory))
        self._restorer = TempPathRestorer()
        self._host = PlanningHost(offline=config.offline)
        self._workspace: ProjectWorkspace | None = None
        self._build_ids: dict[str, str] = {}
        matrix, options = config.bundle.matrix, config.options
        self._redactor = SecretRedactor(variables_to_redact(matrix), self._restorer)
        work = work_dir(options.work, matrix.project)
        options = replace(options, jobs=options.jobs or cores, work=work)
        logs, emit = RunDirectory(self._scratch, self._redactor), self._events.put
        source, host = matrix.project.source, self._host
        self._context = open_run_context(options, source, host, logs, emit, self.stop, held)
        self._sources = config.bundle.download(self._file(SOURCE_BUNDLE))
        eviction.use(self._sources.prefix, held, self.stop)

    def close(self) -> None:
        """Release the run's resources, and trim the worker's cache."""
        self._held.close()
        with suppress(OSError):
            eviction.evict(before=self._began - 1)

    def take_update(self) -> WorkerUpdate:
        """Return the events since the last call, with their secrets redacted."""
        taken = [self._events.get() for _ in range(self._events.qsize())]
        return WorkerUpdate(
            now=time.time(),
            events=[self._redactor.record(event) for event in taken],
            has_idle_core=self._context.jobserver.idle() > 0,
            failed_fast=self._context.failed_fast.is_set(),
        )

    def describe(self) -> WorkerInfo:
        """Return which cells this worker has a GPU for, and whether it has the sources."""

        def gpus(kind: str) -> list[GpuDevice]:
            seen = backend_toolchain(kind).devices(os.environ, self._host)
            return [device for device in seen if device.architecture != "cpu"]

        def has_gpu_for(cell: Cell) -> bool:
            can_run = partial(backend_toolchain(cell.backend_kind).can_run, cell)
            return any(map(can_run, devices[cell.backend_kind]))

        cells = self._config.bundle.matrix.cells
        listed = (kind for kind in BACKENDS if backend_toolchain(kind).driver_lists_gpus)
        devices = {kind: gpus(kind) for kind in {*listed, *(c.backend_kind for c in cells)}}
        return WorkerInfo(
            host=socket.gethostname(),
            has_gpu=any(devices.values()),
            runnable_cells=frozenset(cell.id for cell in cells if has_gpu_for(cell)),
            has_sources=self._sources.installed,
        )

    def plan(self) -> tuple[tuple[PlannedCell, ...], tuple[str, ...]]:
        """Unpack the sources. Return the cells as this host plans them, and the plan's errors."""
        bundle, directory = self._config.bundle, self._sources.prefix
        fetch.fill(directory, self._sources.filler, self.stop)
        self._file(SOURCE_BUNDLE).unlink(missing_ok=True)
        plan = plan_on(self._host, bundle.matrix_in(directory), ())
        matrix, sources = plan.matrix, read_sources(plan.matrix.project, [])
        self._workspace = open_workspace(self._context, matrix, sources, self._host, self._held)
        to_sources = SourcePathMapper(self._workspace.work, sources.snapshot.top)
        to_sender = PathRewriter({new: old for old, new in bundle.places(directory).items()})
        self._restorer.append(lambda text: to_sender(to_sources(text)))
        errors = tuple(map(self._redactor.text, plan.errors))
        return tuple(map(self._redactor.record, plan.cells)), errors

    def build(self, id: str, hand_over: bool) -> WorkerReply:
        """Take a cell through every stage, or with `hand_over` as far as an archive."""
        config, context, file = self._config, self._context, self._file(id)
        stages = BUILD_STAGES if context.options.build_only else STAGES
        if hand_over:
            packing = partial(pack, file=file, bundle=config.bundle, options=config.pack_options)
            stages = (*BUILD_STAGES, packing, *TEST_STAGES)
        file.unlink(missing_ok=True)
        context.unfinished.add(id)
        run = self._cell_run(id, context)
        # Tests may come back to this tree later, when the cell can no longer start again.
        run.may_share_files = not hand_over
        try:
            run_cell(run, stages)
        finally:
            context.unfinished.discard(id)
        self._build_ids[id] = run.built.build_id if run.built else ""
        return self._reply(id, archive_size=file.stat().st_size if file.exists() else None)

    def test(self, id: str) -> WorkerReply:
        """Test a cell whose archive has been brought to this worker."""
        with ExitStack() as held, suppress(RunStopped):
            held.callback(self.discard, id)
            directory = held.enter_context(scratch_dir(self._scratch))
            run_single_cell(self._file(id), directory, self._context, self._restorer)
        return self._reply(id)

    def test_on_builder(self, id: str, tests: CasesByBinary) -> WorkerReply:
        """Run those tests of a handed-over cell that need its build tree."""
        run = self._cell_run(id, _limited_to(self._context, id, tests))
        run_cell(run, (partial(reopen_build, build_id=self._build_ids[id]), *TEST_STAGES))
        return self._reply(id)

    def read(self, name: str, offset: int, size: int) -> bytes:
        """Return a piece of a cell's archive, for another worker."""
        with self._file(name).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def write(self, name: str, offset: int, content: bytes) -> None:
        """Store the next piece of an archive or of the source bundle."""
        with self._file(name).open("ab" if offset else "wb") as file:
            file.write(content)

    def discard(self, name: str) -> None:
        """Delete a cell's archive from this worker."""
        self._file(name).unlink(missing_ok=True)

    def _file(self, name: str) -> Path:
        return self._scratch / f"{name}.tar.gz"

    def _cell_run(self, id: str, context: RunContext) -> CellRun:
        assert self._workspace, "the worker has not planned"
        cell = next(each for each in self._workspace.matrix.cells if each.id == id)
        return CellRun(cell, context, self._workspace)

    def _reply(self, id: str, archive_size: int | None = None) -> WorkerReply:
        """Return the files that the cell's stages have left here, and remove them."""
        logs, artifacts = self._scratch / LOGS / id, artifacts_by_name(self._scratch, id)
        reply = WorkerReply(
            logs={file.name: file.read_bytes() for file in logs.glob("*")},
            artifacts={name: file.read_bytes() for name, file in artifacts.items()},
            need_builder=self._context.tests.need_build_tools.pop(id, set()),
            targets=self._context.targets.get(id),
            archive_size=archive_size,
        )
        remove_tree(logs)
        clear_artifacts(self._scratch, id)
        return reply


def _limited_to(context: RunContext, cell: str, tests: CasesByBinary) -> RunContext:
    """Return a context that runs only these tests, and leaves the tester's other results alone."""

    def emit(event: events.Event) -> None:
        if isinstance(event, events.CasesFinished):
            own = tuple(result for result in event.results if result.binary in tests)
            context.emit(structs.replace(event, results=own))
        elif isinstance(event, events.CellFinished | events.HostFailed | events.CoverageMeasured):
            context.emit(event)

    return replace(context, options=replace(context.options, named={cell: tests}), emit=emit)
