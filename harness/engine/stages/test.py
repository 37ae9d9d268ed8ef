"""The test stage."""

from harness.engine.cell_run import CellOutcome, CellRun
from harness.engine.cell_tests import run_tests
from harness.engine.unbuilt import tests_without_program
from harness.model import events


def test(run: CellRun) -> CellOutcome:
    """Run the tests of the built cell, and name those that a failed build kept from running."""
    assert run.built, "no earlier stage has built or unpacked the cell"
    run.begin("test")
    prior = run.prior.binaries if run.prior else {}
    status, reason = run_tests(run.context, run.built, run.note, prior)
    if run.built.error:
        never_ran = tests_without_program(run.built, run.context.stop)
        run.context.emit(events.BuildFellShort(cell=run.id, never_ran=never_ran))
    return CellOutcome(status, reason, is_final=False)
