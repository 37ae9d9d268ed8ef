"""Defines the extra stages of a worker that builds a cell which another worker will test."""

from pathlib import Path

from msgspec import structs

from harness.archive import PackOptions, pack_cell
from harness.cluster.source_bundle import SourceBundle
from harness.cmake import BUILT, CheckpointStore, cell_home, lock_cell_dir
from harness.model.errors import HostError
from harness.model.results import RED
from harness.pipeline import HANDED_OVER, CellOutcome, CellRun, adopt_build, load_built_cell


def pack(
    run: CellRun, file: Path, bundle: SourceBundle, options: PackOptions
) -> CellOutcome | None:
    """Write the built cell to an archive, and leave the later stages to the worker that gets it.

    The cell stays here if it has no program to test, or a failure that no archive would show.
    """
    assert run.built
    if run.outcome.status in RED and not (run.built.error and run.built.fresh):
        return None
    run.begin("pack")
    # The tester's messages have to name the user's files, not this worker's copies of them.
    built = structs.replace(run.built, original=bundle.top)
    results = tuple(map(run.context.directory.redactor.record, run.stage_results))
    for remark in pack_cell(built, results, bundle.source, file, options, run.context.stop).remarks:
        run.note(remark)
    run.begin("wait for a GPU")
    return HANDED_OVER


def reopen_build(run: CellRun, build_id: str) -> CellOutcome:
    """Lock the build tree of a cell that was handed over, for the tests that only run there."""
    lock_cell_dir(home := cell_home(run.workspace.work, run.id), run.held, run.context.stop)
    built = load_built_cell(home)
    if not (built and built.build_id == build_id and CheckpointStore(home, None).load(BUILT)):
        raise HostError(
            f"another run has rebuilt {run.id} in {home}. "
            "Give runs that share workers a --work of their own."
        )
    return adopt_build(run, built)
