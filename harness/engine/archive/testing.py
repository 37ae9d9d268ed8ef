"""Runs an archive's tests into a run folder."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event

from msgspec import structs

from harness.engine.archive.manifest import LOGS, PackedCell
from harness.engine.archive.unpacking import read_manifest, unpack
from harness.engine.archive.visit import Renamings, renamed, run_archived_cell
from harness.engine.cell_runner import in_parallel
from harness.engine.cells import note_vanished
from harness.engine.context import open_bench
from harness.engine.options import Options
from harness.engine.recording import record
from harness.matrix.selection import by_globs
from harness.model import events
from harness.model.errors import Stopped, UsageError
from harness.model.results import LEFT_OUT, PlannedCell, Run, Status
from harness.record.folder import RunFolder
from harness.record.journal import Journal
from harness.record.masking import Mask
from harness.system.limits import Limits
from harness.system.scratch import scratch_folder
from harness.system.slots import job_count
from harness.toolchains.host import Host


def run_archive(
    file: Path, select: Sequence[str], options: Options, listeners: Sequence[events.Emit]
) -> Run:
    manifest = read_manifest(file)
    cells = by_globs(manifest.cells, select)
    options = replace(options, jobs=(jobs := job_count(options.jobs, Limits())))
    if options.work and options.work.is_file():
        raise UsageError(f"--work: {options.work} is a file. Give a folder.")
    # The command has to reproduce a failure from any folder.
    anchored = replace(options, work=options.work and options.work.absolute())
    started = events.RunStarted(
        source=manifest.source,
        command=("harness", "test", str(file.absolute()), *anchored.flags),
        jobs=jobs,
        strict=options.strict,
        build_only=False,
        narrowed=options.narrowed,
        shard=manifest.shard and manifest.shard.of_only(cell.id for cell in cells),
        cells=tuple(map(_to_begin_with, cells)),
    )
    renamings: Renamings = []

    def act(folder: RunFolder, journal: Journal, stop: Event) -> bool:
        for error in manifest.errors:
            journal.emit(events.HostFailed(message=error))
        with ExitStack() as held:
            source, host = Path(manifest.source.path), Host(offline=True)
            bench = open_bench(options, source, host, folder, journal.emit, stop, held)
            unpacked = held.enter_context(scratch_folder(options.work))
            with suppress(Stopped):
                unpack(file, unpacked, stop)
            for cell in cells:
                _recall(cell, unpacked, folder, journal.emit)
            in_parallel(
                lambda build: run_archived_cell(build, manifest.system, unpacked, bench, renamings),
                (cell.cargo for cell in cells if cell.cargo),
                bench,
            )
        failed_fast = bench.failed_fast.is_set()
        # Targets that a cell lacks were noted when it was built.
        note_vanished(
            journal, {c.id: () for c in cells if c.cargo}, options, failed_fast=failed_fast
        )
        return failed_fast

    exposed = (pair for cell in cells if cell.cargo for pair in cell.cargo.exposed.items())
    mask = Mask([*os.environ.items(), *exposed], partial(renamed, renamings))
    return record(started, mask, options.reporting, listeners, act)


def _to_begin_with(cell: PackedCell) -> PlannedCell:
    if cell.planned.status in LEFT_OUT:
        return cell.planned
    return structs.replace(cell.planned, status=Status.READY, reason=None)


def _recall(cell: PackedCell, unpacked: Path, folder: RunFolder, emit: events.Emit) -> None:
    """Tells again how its build went."""
    if (logs := unpacked / cell.id / LOGS).is_dir():
        shutil.copytree(logs, folder.path / LOGS / cell.id, dirs_exist_ok=True)
    if cell.diagnostics:
        emit(events.BuildFinished(cell=cell.id, diagnostics=cell.diagnostics))
    if not cell.cargo and (status := cell.planned.status) not in LEFT_OUT:
        emit(
            events.CellFinished(
                cell=cell.id, status=status, reason=cell.planned.reason, log=cell.log
            )
        )
