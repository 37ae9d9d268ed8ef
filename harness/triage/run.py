"""Triages a run, and adds the findings to its directory."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import TIMEOUT_MAX, Event, Timer

from harness.cache import eviction
from harness.cache.layout import TRIAGE_WORK
from harness.model.errors import RunStopped, UsageError
from harness.model.events import RunInvocation, TriageFinished
from harness.model.findings import TriageFinding, TriageResult
from harness.model.results import Run
from harness.pipeline import variables_to_redact
from harness.report import group_failures_by_cause, write_html_findings
from harness.results import (
    EXPERIMENTS_FILE,
    HTML_REPORT,
    TRIAGE,
    RunDirectory,
    SecretRedactor,
    append_event,
    check_triage_can_write,
    read_events,
    read_run,
    resolve_run_directory,
    try_lock_run_directory,
)
from harness.scheduler.jobserver import job_count
from harness.system import locks
from harness.system.limits import HostLimits
from harness.system.signals import stop_on_interrupt
from harness.toolchains import PlanningHost
from harness.triage.bisect import commits, versions
from harness.triage.experiments.cache import ExperimentCache
from harness.triage.experiments.original_run import locate_original_run
from harness.triage.experiments.pipeline import ExperimentPipeline
from harness.triage.experiments.runner import ExperimentRunner
from harness.triage.failure import TriageContext
from harness.triage.findings import findings_of
from harness.triage.group_failures import facts_of, failures_of
from harness.triage.options import TriageOptions
from harness.triage.steps import TriageSteps


def triage_run(options: TriageOptions, say: Callable[[str], None]) -> tuple[Run, int | None]:
    """Triage a run, and call `say` with each line of progress.

    Return the run with its findings, and the signal that interrupted triage, if any.
    """
    began, stop = time.time(), Event()
    origin = read_events(options.directory)[0].origin
    with ExitStack() as held:
        path = _claim(resolve_run_directory(options.directory), held)
        signals = held.enter_context(stop_on_interrupt(stop))
        run = read_run(path)
        if not group_failures_by_cause(run):
            _record(RunDirectory(path, SecretRedactor(())), (), complete=True)
        else:
            timer = Timer(min(options.budget, TIMEOUT_MAX), stop.set)
            timer.start()
            held.callback(timer.cancel)
            _investigate(run, origin, options, began + options.budget, stop, say)
        run = read_run(path)
    with suppress(OSError):
        eviction.evict(before=began - 1)
    return run, signals[0] if signals else None


def _claim(path: Path, held: ExitStack) -> Path:
    """Lock the run directory, and check that findings can be written there."""
    if not try_lock_run_directory(path, held):
        raise UsageError(f"another run or triage is writing to {path}. Wait for it to finish.")
    if not os.access(path, os.W_OK):
        raise UsageError(
            f"cannot save findings in {path}, which is read-only. Triage a copy of it."
        )
    check_triage_can_write(path)
    return path


def _record(directory: RunDirectory, found: tuple[TriageFinding, ...], *, complete: bool) -> None:
    """Add the findings to the journal and to the page."""
    append_event(directory, TriageFinished(triage=TriageResult(complete=complete, findings=found)))
    check_triage_can_write(directory.path)  # A file may have been put there since triage began.
    write_html_findings(read_run(directory.path), directory.path / HTML_REPORT)


def _investigate(
    run: Run,
    origin: RunInvocation | None,
    options: TriageOptions,
    deadline: float,
    stop: Event,
    say: Callable[[str], None],
) -> None:
    """Run the steps of triage. However they end, record what is known by then."""
    original = locate_original_run(run, origin, options)
    host, jobs = PlanningHost(offline=options.offline), job_count(options.jobs, HostLimits())
    redactor = SecretRedactor(variables_to_redact(original.matrix))
    directory = RunDirectory(Path(run.folder), redactor)
    facts = facts_of(run, found := group_failures_by_cause(run), original.files)
    steps = TriageSteps(
        failures=failures_of(facts, found),
        good=commits.resolve_good_commit(options.good, original),
        past=commits.past_runs(run, original.history),
        compilers=versions.parse_compilers(options.compilers, host),
        reduce_by=deadline if options.reduce else None,
    )

    def show(line: str) -> None:
        say(redactor.text(line))

    complete = False
    try:
        with suppress(RunStopped), ExitStack() as held:
            waiting = "waiting for another triage of this project"
            lock = locks.beside(original.work / TRIAGE_WORK)
            held.enter_context(locks.hold(lock, stop, on_wait=lambda: show(waiting)))
            pipeline = ExperimentPipeline(original, host, jobs, show, stop, held)
            file = directory.path / TRIAGE / EXPERIMENTS_FILE
            runner = ExperimentRunner(pipeline, ExperimentCache(file, original.circumstances, show))
            steps.run(TriageContext(**vars(facts), original=original, runner=runner, host=host))
            complete = True
    finally:
        _record(directory, findings_of(facts, steps.failures), complete=complete)
