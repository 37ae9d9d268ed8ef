"""Defines the test stage, which hands the built cell and the run's settings to `testing`."""

from dataclasses import replace
from functools import partial

from harness.model import events
from harness.pipeline import secret_sources
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.pipeline.shared_files import emit_test_event
from harness.testing import CellTestRequest, run_cell_tests, tests_without_program


def test(run: CellRun) -> CellOutcome:
    """Run the tests of the built cell, and name those that a failed build kept from running."""
    context, options, built = run.context, run.context.options, run.built
    assert built, "no earlier stage has built or unpacked the cell"
    run.begin("test")
    redactor = context.directory.redactor
    request = CellTestRequest(
        **vars(context.tests),
        policy=options.policy,
        selection=replace(options.selection, named=(options.named or {}).get(run.id)),
        list_only=options.list_only,
        earlier=run.prior.binaries if run.prior else {},
        source=context.source,
        host=context.host,
        jobserver=context.jobserver,
        scheduler=context.scheduler,
        stop=context.stop,
        emit=partial(emit_test_event, run),
        note=run.note,
        on_red=run.on_red,
        lister=run.shared.lister.children if run.shared else None,
        on_registered=lambda tests: redactor.learn(secret_sources.of_tests(tests, built.rules)),
    )
    status, reason = run_cell_tests(built, request)
    if built.error:
        never_ran = tests_without_program(built, context.stop)
        context.emit(events.BuildLeftIncomplete(cell=run.id, never_ran=never_ran))
    return CellOutcome(status, reason, is_final=False)
