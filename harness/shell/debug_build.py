"""Builds a run's cell once more with debug information, which changes none of its code."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from harness.model import events
from harness.model.errors import RunStopped, UsageError
from harness.model.matrix import Matrix, OverrideRule
from harness.model.results import CellResult, Run
from harness.pipeline import ReportOptions, RunOptions, execute_plan, plan_on
from harness.report import live_view, make_console
from harness.system.tempdirs import scratch_dir
from harness.toolchains import PlanningHost
from harness.triage import TriageOptions, locate_original_run


def build_for_debugging(
    run: Run,
    origin: events.RunInvocation | None,
    cell: CellResult,
    defines: Mapping[str, str],
    note: Callable[[str], None],
) -> events.BuildSaved:
    """Build the cell in another directory. Raise UsageError if it cannot be built as it was."""
    hints = TriageOptions(directory=Path(run.folder), budget=0, defines=defines)
    original = locate_original_run(run, origin, hints)
    host, seen = PlanningHost(offline="--offline" in run.command), list[events.Event]()
    plan = plan_on(host, _with_debug_information(original.matrix, cell), ())
    now, then = plan.cells[0].toolchain, cell.toolchain
    if now and then and (now.compiler, now.version) != (then.compiler, then.version):
        raise UsageError(
            f"{cell.id} now gets {now.compiler} {now.version}, and not {then.version}."
        )
    note("building the cell with debug information, which --no-debug-info would skip")
    with scratch_dir() as scratch, live_view(make_console(aside=True)) as view:
        reporting = ReportOptions(directory=scratch / "run")
        options = RunOptions(reporting=reporting, work=original.work, build_only=True)
        options = replace(options, named={plan.cells[0].id: {}})  # This selects no check.
        result = execute_plan(plan, options, host=host, listeners=[seen.append, view])
    if result.signalled:
        raise RunStopped
    saved = [event for event in seen if isinstance(event, events.BuildSaved)]
    if not saved or (result.exit_code and result.cells[0].status is not cell.status):
        raise UsageError(f"{cell.id} is now {result.cells[0].status}: {result.cells[0].reason}")
    if original.has_changed or original.commit:
        note("the sources have changed since that run, and this build has the changes")
    return saved[-1]


def _with_debug_information(matrix: Matrix, cell: CellResult) -> Matrix:
    """Return a matrix of that cell alone, under another id and with debug information."""
    cells = [replace(each, id=f"{each.id}-debug") for each in matrix.cells if each.id == cell.id]
    if not cells:
        raise UsageError(f"the matrix no longer has {cell.id}.")
    overrides = (OverrideRule(debug_information=True), *matrix.overrides)
    return replace(matrix, cells=tuple(cells), overrides=overrides)
