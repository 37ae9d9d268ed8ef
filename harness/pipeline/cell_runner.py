"""Takes a cell through a list of stages, and records how it ended."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from typing import TypeVar

from harness.model import events
from harness.model.errors import HostError, RunStopped
from harness.model.results import BROKEN, NOT_EXERCISED, RED, CellStatus, NotRunCause
from harness.pipeline.cell_run import HANDED_OVER, CellOutcome, CellRun, Stage
from harness.pipeline.context import RunContext
from harness.pipeline.shared_files import void_if_disturbed
from harness.results import clear_artifacts
from harness.system import disk_space
from harness.system.files import cache_dir
from harness.system.signals import as_completed
from harness.system.verbose import logging_for_cell

_T = TypeVar("_T")
_R = TypeVar("_R")
_ATTEMPTS_WITH_SHARED_FILES = 3
_LONG_STAGE_SECONDS = 10


def run_stages(run: CellRun, stages: Sequence[Stage]) -> CellOutcome:
    """Run the stages, and again from the first if a file that the cell shares has changed."""
    for attempt in count(1):
        try:
            outcome = _attempt(run, stages)
        except (RunStopped, HostError, OSError):
            if not void_if_disturbed(run) or run.context.stop.is_set():
                raise
        else:
            if not void_if_disturbed(run):
                break
            if run.context.stop.is_set():
                raise RunStopped
        run.may_share_files &= attempt < _ATTEMPTS_WITH_SHARED_FILES
    return outcome


def _attempt(run: CellRun, stages: Sequence[Stage]) -> CellOutcome:
    """Run the stages in order, up to the first final outcome. Never overwrite a failure."""
    for stage in stages:
        began = time.monotonic()
        with logging_for_cell(run.id):
            outcome = stage(run)
        if outcome:
            if run.outcome.status not in RED or outcome is HANDED_OVER:
                run.outcome = outcome
            if outcome.is_final:
                break
        was_long = time.monotonic() - began > _LONG_STAGE_SECONDS
        if was_long and stage is not stages[-1] and run.shared and run.shared.has_changes():
            break  # The later stages would be void too.
    if not run.built:
        run.discard_prior_results()
    return run.outcome if run.outcome is HANDED_OVER else _with_stage_results(run)


def _with_stage_results(run: CellRun) -> CellOutcome:
    """Return the cell's outcome, once the results of its checks and steps count too.

    Only a step that follows the tests is a test itself, and can make a cell `passed`.
    """
    outcome, results = run.outcome, run.stage_results
    if outcome.status in BROKEN:
        return outcome
    if failures := results.failures():
        of_tests = outcome.reason if outcome.status is CellStatus.FAILED else None
        return CellOutcome(CellStatus.FAILED, "; ".join(filter(None, [of_tests, *failures])))
    if not (scripts := [result for result in results if result.is_test]):
        return outcome
    stuck = next((result for result in scripts if result.cause is NotRunCause.NO_DEVICE), None)
    if outcome.status is CellStatus.PASSED and stuck:
        reason = f"the step {stuck.binary} did not run: it {stuck.message}"
        return CellOutcome(CellStatus.BUILT, reason)
    has_run = any(result.verdict not in NOT_EXERCISED for result in scripts)
    lacks_device = results.tests_lack_device or (
        run.cell.backend.has_device_code and not run.devices
    )
    if outcome.status is CellStatus.BUILT and has_run and not (stuck or lacks_device):
        if not run.context.options.narrowed:
            run.note(f"{outcome.reason}, so only the steps have tested the cell")
        return CellOutcome(CellStatus.PASSED)
    return outcome


def run_cell(run: CellRun, stages: Sequence[Stage]) -> None:
    """Run the stages and record the cell's end, unless the whole run is stopped first.

    An error of the host ends this cell alone.
    """
    context = run.context
    try:
        with disk_space.explaining_errors(*filter(None, [context.options.work])):
            clear_artifacts(context.directory.path, run.id)
            with run.clock.installed(), run.held, ExitStack() as first_to_end:
                first_to_end.callback(run.record_waits)
                outcome = run_stages(run, stages)
        if outcome.status in BROKEN:
            _rule_out_the_host(run, outcome)
    except RunStopped:
        return
    except (HostError, OSError) as error:
        message = str(HostError.from_os(error) if isinstance(error, OSError) else error)
        context.emit(events.HostFailed(message=message))
        outcome = CellOutcome(CellStatus.INTERRUPTED, message)
    if outcome is not HANDED_OVER:
        status, reason = outcome.status, outcome.reason
        log = outcome.log and context.directory.log_name(run.id, outcome.log)
        context.emit(events.CellFinished(cell=run.id, status=status, reason=reason, log=log))
        if status in RED:
            context.on_red()


def _rule_out_the_host(run: CellRun, outcome: CellOutcome) -> None:
    """Raise an error if a signal or a full disk, and not the project, has broken the build."""
    context = run.context
    if context.stop.is_set() and not context.failed_fast.is_set():
        raise RunStopped  # The signal may have reached the compilers too.
    output = outcome.reason or ""
    with suppress(OSError):
        log = context.directory.path / context.directory.log_name(run.id, outcome.log or "")
        output += log.read_text("utf-8", "replace")
    disk_space.check(filter(None, [context.options.work, cache_dir()]), output)


def in_parallel(work: Callable[[_T], _R], cells: Iterable[_T], context: RunContext) -> list[_R]:
    """Call `work` for each cell in a thread of its own, and return the results as they came."""
    # More cells than cores are under way, since some wait for a download or a GPU.
    with ThreadPoolExecutor(2 * context.jobserver.jobs) as pool:
        try:
            return [done.result() for done in as_completed([pool.submit(work, c) for c in cells])]
        except BaseException:
            context.stop.set()  # The pool must not wait for the other cells.
            raise
