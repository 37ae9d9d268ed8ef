"""Defines the test stage, which hands the built cell and the run's settings to `testing`."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.cmake import separate_test_projects
from harness.model import events
from harness.pipeline import secret_sources
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.pipeline.shared_files import emit_test_event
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
        if not tests:
            _suggest_test_projects(run)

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
    )
    status, reason = run_cell_tests(built, request)
    if built.error:
        never_ran = tests_without_program(built, context.stop)
        context.emit(events.BuildLeftIncomplete(cell=run.id, never_ran=never_ran))
    return CellOutcome(status, reason, is_final=False)


def _suggest_test_projects(run: CellRun) -> None:
    """Name the flag for each project of tests that lies in the sources, and was not built."""
    assert run.built
    copy, build = run.built.tree.source, run.built.tree.build
    for place in (each.relative_to(copy) for each in separate_test_projects(copy)):
        if build / place not in run.built.project.directories:
            path = str(run.context.source / place).removeprefix(f"{Path.cwd()}{os.sep}")
            run.note(
                f"the tests in {place.as_posix()}/ are a CMake project of their own. "
                f"To run them, pass --source {shlex.quote(path)}"
            )
