"""The extra stages of a worker that builds a cell which another worker will test."""

from dataclasses import replace
from pathlib import Path

from msgspec import structs

from harness.archive import ArchiveManifest, PackedCell, PackOptions, system_name, write_archive
from harness.cluster.source_bundle import SourceBundle
from harness.cmake import BUILT, CheckpointStore, lock_cell_dir
from harness.model import events
from harness.model.errors import HostError
from harness.model.results import RED, CellStatus, PlannedCell
from harness.pipeline import (
    HANDED_OVER,
    CellOutcome,
    CellRun,
    RunContext,
    adopt_build,
    load_built_cell,
)
from harness.testing import CasesByBinary


def pack(
    run: CellRun, file: Path, bundle: SourceBundle, options: PackOptions
) -> CellOutcome | None:
    """Write the built cell to an archive, and leave the later stages to the worker that gets it.

    The cell stays here if it has no program to test, or a failure that no archive would show.
    """
    assert run.built
    if run.outcome.status in RED and not (run.built.error and run.built.fresh):
        return None
    planned = PlannedCell(id=run.id, axes=dict(run.cell.axes), status=CellStatus.READY)
    source, cells = bundle.source, (PackedCell(planned=planned),)
    manifest = ArchiveManifest(
        source=source, shard=None, system=system_name(), errors=(), cells=cells
    )
    run.begin("pack")
    # The tester's messages have to name the user's files, not this worker's copies of them.
    built = structs.replace(run.built, original=bundle.top)
    for remark in write_archive(file, manifest, [built], None, options, run.context.stop).remarks:
        run.note(remark)
    run.begin("wait for a GPU")
    return HANDED_OVER


def reopen_build(run: CellRun, build_id: str) -> CellOutcome:
    """Lock the build tree of a cell that was handed over, for the tests that only run there."""
    lock_cell_dir(home := run.workspace.work / run.id, run.held, run.context.stop)
    built = load_built_cell(home)
    if not (built and built.seal == build_id and CheckpointStore(home, None).load(BUILT)):
        raise HostError(
            f"another run has rebuilt {run.id} in {home}. "
            "Give runs that share workers a --work of their own."
        )
    return adopt_build(run, built)


def limited_to(context: RunContext, cell: str, tests: CasesByBinary) -> RunContext:
    """Return a context that runs only these tests, and leaves the tester's other results alone."""

    def emit(event: events.Event) -> None:
        if isinstance(event, events.CasesFinished):
            own = tuple(result for result in event.results if result.binary in tests)
            context.emit(structs.replace(event, results=own))
        elif isinstance(event, events.CellFinished | events.HostFailed):
            context.emit(event)

    return replace(context, options=replace(context.options, named={cell: tests}), emit=emit)
