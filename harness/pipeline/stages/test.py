"""Defines the test stage, which hands the built cell and the run's settings to `testing`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from harness.model import events
from harness.model.results import CellStatus
from harness.model.steps import CHECKS, check_binary
from harness.pipeline import secret_sources
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.pipeline.shared_files import emit_test_event
from harness.pipeline.stage_tools import provide_tools
from harness.pipeline.test_inputs.advice import note_missing_install, note_where_tests_may_be
from harness.testing import CellTestRequest, RegisteredTest, run_cell_tests, tests_without_program


def test(run: CellRun) -> CellOutcome:
    """Run the tests of the built cell, and name those that a failed build kept from running."""
    context, options, built = run.context, run.context.options, run.built
    assert built, "no earlier stage has built or unpacked the cell"
    run.begin("test")
    redactor = context.directory.redactor
    if built.test_preset.name:
        redactor.learn(built.tree.variables.items())

    def on_registered(tests: Sequence[RegisteredTest]) -> None:
        redactor.learn(secret_sources.of_tests(tests, built.rules))
        note_where_tests_may_be(run, tests)

    request = CellTestRequest(
        **vars(context.tests),
        policy=options.policy.with_preset(built.test_preset),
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
        on_registered=on_registered,
        install=partial(provide_tools, run),
        other_binaries=[*map(check_binary, CHECKS), *(step.name for step in built.steps)],
    )
    status, reason = run_cell_tests(built, request)
    if status is CellStatus.FAILED:
        note_missing_install(run)
    if built.error:
        never_ran = tests_without_program(built, context.stop)
        context.emit(events.BuildLeftIncomplete(cell=run.id, never_ran=never_ran))
    return CellOutcome(status, reason, is_final=False)
