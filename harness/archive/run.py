"""Runs an archive's tests into a run directory."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event

from msgspec import structs

from harness.archive.extract import extract_archive, read_manifest
from harness.archive.manifest import LOGS, PackedCell
from harness.archive.unpack_stage import PathRewrites, rewrite_paths, run_archived_cell
from harness.matrix import select_by_globs
from harness.model import events
from harness.model.errors import RunStopped, UsageError
from harness.model.results import LEFT_OUT, CellStatus, PlannedCell, Run
from harness.pipeline import (
    RunOptions,
    in_parallel,
    note_missing_tests,
    open_run_context,
    record_run,
)
from harness.results import JournalWriter, RunDirectory, SecretRedactor
from harness.scheduler.jobserver import job_count
from harness.system.limits import HostLimits
from harness.system.tempdirs import scratch_dir
from harness.toolchains import PlanningHost


def run_archive(
    file: Path, select: Sequence[str], options: RunOptions, listeners: Sequence[events.Emit]
) -> Run:
    manifest = read_manifest(file)
    cells = select_by_globs(manifest.cells, select)
    options = replace(options, jobs=(jobs := job_count(options.jobs, HostLimits())))
    if options.work and options.work.is_file():
        raise UsageError(f"--work: {options.work} is a file. Give a directory.")
    # The command has to reproduce a failure from any directory.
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
    renamings: PathRewrites = []

    def act(directory: RunDirectory, journal: JournalWriter, stop: Event) -> bool:
        for error in manifest.errors:
            journal.emit(events.HostFailed(message=error))
        with ExitStack() as held:
            source, host = Path(manifest.source.path), PlanningHost(offline=True)
            bench = open_run_context(options, source, host, directory, journal.emit, stop, held)
            unpacked = held.enter_context(scratch_dir(options.work))
            with suppress(RunStopped):
                extract_archive(file, unpacked, stop)
            for cell in cells:
                _recall(cell, unpacked, directory, journal.emit)
            in_parallel(
                lambda build: run_archived_cell(build, manifest.system, unpacked, bench, renamings),
                (cell.cargo for cell in cells if cell.cargo),
                bench,
            )
        failed_fast = bench.failed_fast.is_set()
        # Targets that a cell lacks were noted when it was built.
        note_missing_tests(
            journal, {c.id: () for c in cells if c.cargo}, options, failed_fast=failed_fast
        )
        return failed_fast

    exposed = (pair for cell in cells if cell.cargo for pair in cell.cargo.exposed.items())
    redactor = SecretRedactor([*os.environ.items(), *exposed], partial(rewrite_paths, renamings))
    return record_run(started, redactor, options.reporting, listeners, act)


def _to_begin_with(cell: PackedCell) -> PlannedCell:
    if cell.planned.status in LEFT_OUT:
        return cell.planned
    return structs.replace(cell.planned, status=CellStatus.READY, reason=None)


def _recall(cell: PackedCell, unpacked: Path, directory: RunDirectory, emit: events.Emit) -> None:
    """Tells again how its build went."""
    if (logs := unpacked / cell.id / LOGS).is_dir():
        shutil.copytree(logs, directory.path / LOGS / cell.id, dirs_exist_ok=True)
    if cell.diagnostics:
        emit(events.BuildFinished(cell=cell.id, diagnostics=cell.diagnostics))
    if not cell.cargo and (status := cell.planned.status) not in LEFT_OUT:
        emit(
            events.CellFinished(
                cell=cell.id, status=status, reason=cell.planned.reason, log=cell.log
            )
        )
