"""Lets a cell share source files with others, and voids its results if one of those changed."""

from pathlib import Path

from harness.cmake import CellLinks, source_copy_in
from harness.model import events
from harness.model.results import first_few
from harness.pipeline.built_cell import delete_built_cell
from harness.pipeline.cell_run import CellRun
from harness.results import cell_logs


def open_shared_files(run: CellRun, home: Path) -> None:
    """Link the locked cell to the shared files. Discard earlier results that cannot be trusted."""
    sources = run.workspace.sources
    run.shared = run.context.sharing.open(home, sources, run.held, may_share=run.may_share_files)
    if run.prior and CellLinks.were_ever_made(home):
        links = CellLinks(home, source_copy_in(home, sources.snapshot.top))
        if run.prior.build.at < links.trusted_since:
            run.discard_prior_results("the files that cells share were written or linked anew")


def emit_test_event(run: CellRun, event: events.Event) -> None:
    """Record an event of the cell's tests, and look in it for a complaint about a shared file.

    The steps that follow the tests also learn from it which names and devices those had.
    """
    if run.shared and isinstance(event, events.CasesFinished):
        run.shared.read_output(text for r in event.results for text in (r.message, r.output))
    if isinstance(event, events.CasesListed | events.CasesFinished):
        run.stage_results.observe_tests(event)
    elif isinstance(event, events.DevicesFound):
        run.devices = event.devices
    run.context.emit(event)


def void_if_disturbed(run: CellRun) -> bool:
    """Check the files that the cell shares. If any has changed, void the cell and return True."""
    if not (shared := run.shared):
        return False
    logs = cell_logs(run.context.directory.path, run.id)
    shared.read_output(log.read_text("utf-8", "replace") for log in logs)
    if names := shared.finish():
        delete_built_cell(shared.home)
        run.context.built.pop(shared.home, None)
        run.void(
            f"cells cannot share {first_few(names)}, so the cell starts again with its own copy"
        )
    return bool(names)
