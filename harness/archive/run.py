"""Runs the tests in an archive, and records them in a run directory."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event

from msgspec import structs

from harness.archive.extract import extract_archive, read_manifest
from harness.archive.manifest import LOGS, PackedCell
from harness.archive.relocate import TempPathRestorer
from harness.archive.unpack_stage import ExtractedArchive
from harness.matrix import select_by_globs
from harness.model import events
from harness.model.errors import RunStopped
from harness.model.results import LEFT_OUT, CellStatus, PlannedCell, Run
from harness.pipeline import (
    RunContext,
    RunOptions,
    in_parallel,
    note_missing_tests,
    open_run_context,
    record_run,
)
from harness.results import JournalWriter, RunDirectory, SecretRedactor
from harness.system.tempdirs import scratch_dir
from harness.toolchains import PlanningHost


def run_archive(
    file: Path, select: Sequence[str], options: RunOptions, listeners: Sequence[events.Emit]
) -> Run:
    """Test those cells of an archive that match `select`, as a run of its own."""
    manifest = read_manifest(file)
    cells = select_by_globs(manifest.cells, select)
    options = replace(options, jobs=(jobs := options.checked_job_count()))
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
        cells=tuple(map(_initial_plan, cells)),
    )
    builds, restorer = {cell.id: cell.build for cell in cells if cell.build}, TempPathRestorer()

    def run_cells(directory: RunDirectory, journal: JournalWriter, stop: Event) -> bool:
        for error in manifest.errors:
            journal.emit(events.HostFailed(message=error))
        with ExitStack() as held:
            source, host = Path(manifest.source.path), PlanningHost(offline=True)
            context = open_run_context(options, source, host, directory, journal.emit, stop, held)
            extracted = held.enter_context(scratch_dir(options.work))
            with suppress(RunStopped):
                extract_archive(file, extracted, stop)
            for cell in cells:
                _replay_build(cell, extracted, context)
            archive = ExtractedArchive(
                extracted, manifest.system, context, restorer, may_install=True
            )
            in_parallel(archive.run_cell, [cell for cell in cells if cell.build], context)
        failed_fast = context.failed_fast.is_set()
        # A cell's missing targets were noted when it was built.
        note_missing_tests(journal, dict.fromkeys(builds, ()), options, failed_fast=failed_fast)
        return failed_fast

    secrets = (pair for build in builds.values() for pair in build.secret_values.items())
    redactor = SecretRedactor([*os.environ.items(), *secrets], restorer)
    return record_run(started, redactor, options.reporting, listeners, run_cells)


def _initial_plan(cell: PackedCell) -> PlannedCell:
    """Return a packed cell as this run plans it, which is `ready` unless it was left out."""
    if cell.planned.status in LEFT_OUT:
        return cell.planned
    return structs.replace(cell.planned, status=CellStatus.READY, reason=None)


def _replay_build(cell: PackedCell, extracted: Path, context: RunContext) -> None:
    """Record in this run how the cell's build went: its logs, its diagnostics and any failure."""
    if (logs := extracted / cell.id / LOGS).is_dir():
        shutil.copytree(logs, context.directory.path / LOGS / cell.id, dirs_exist_ok=True)
    if cell.diagnostics:
        context.emit(events.BuildFinished(cell=cell.id, diagnostics=cell.diagnostics))
    status, reason = cell.planned.status, cell.planned.reason
    if not cell.build and status not in LEFT_OUT:
        if cell.stage_results:
            context.emit(events.CasesFinished(cell=cell.id, results=cell.stage_results))
        context.emit(events.CellFinished(cell=cell.id, status=status, reason=reason, log=cell.log))


def run_single_cell(
    file: Path, into: Path, context: RunContext, restorer: TempPathRestorer
) -> None:
    """Extract an archive of one built cell into a directory, and test the cell in an open run."""
    manifest = read_manifest(file)
    extract_archive(file, into, context.stop)
    archive = ExtractedArchive(into, manifest.system, context, restorer, not context.host.offline)
    archive.run_cell(manifest.cells[0])
