"""Begins and ends every run: its directory and journal first, its history and reports last."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event

from harness.coverage import check_coverage_can_write, write_run_coverage
from harness.model.errors import HostError
from harness.model.events import Emit, RunFinished, RunInvocation, RunStarted
from harness.model.results import Run
from harness.pipeline.options import ReportOptions, RunOptions
from harness.pipeline.planning import Plan
from harness.pipeline.resume.starting_point import ResumePlan
from harness.pipeline.update_history import HistoryUpdater
from harness.report import write_html_report, write_junit, write_junit_parts
from harness.results import (
    HTML_REPORT,
    JUNIT,
    JUNIT_PARTS,
    JournalWriter,
    RunDirectory,
    SecretRedactor,
    claim_run_directory,
    clear_artifacts,
    mark_as_latest,
    remove_earlier_run,
)
from harness.system import git
from harness.system.signals import stop_on_interrupt


def record_run(
    started: RunStarted,
    redactor: SecretRedactor,
    reporting: ReportOptions,
    listeners: Sequence[Emit],
    work: Callable[[RunDirectory, JournalWriter, Event], bool | RunFinished],
    resume: ResumePlan | None = None,
) -> Run:
    """Open a run's directory and journal, call `work`, and then write the history and reports.

    `work` must stop once the event that it is given is set. It returns whether --fail-fast ended
    the run, or else the run's last event.
    """
    stop = Event()
    with as_host_error():
        history = HistoryUpdater(reporting, started, resumed=bool(resume))
        asked = resume.previous.directory if resume else reporting.directory
        with claim_run_directory(asked, redactor) as directory, stop_on_interrupt(stop) as signals:
            if not started.build_only and any(cell.wants_coverage for cell in started.cells):
                check_coverage_can_write(directory.path)
            if resume:
                journal = resume.reopen(directory, listeners)
            else:
                numbered = () if started.resume_fingerprint else started.numbered_logs
                remove_earlier_run(directory.path, [cell.id for cell in started.cells], numbered)
                clear_artifacts(directory.path)
                journal = JournalWriter.begin(directory, started, listeners)
            with closing(journal):
                if not asked:
                    mark_as_latest(directory.path)
                end = work(directory, journal, stop)
                if isinstance(end, bool):
                    end = RunFinished(signal=signals[0] if signals else None, failed_fast=end)
                journal.emit(end)
                if not started.build_only and journal.state.wants_coverage:
                    write_run_coverage(journal.state.result(), journal.emit)
                run, past = history.add_run(journal)
            write_junit(run, directory.path / JUNIT)
            if reporting.split_junit:
                write_junit_parts(run, directory.path / JUNIT_PARTS)
            write_html_report(run, past, directory.path / HTML_REPORT)
    return run


@contextmanager
def as_host_error() -> Iterator[None]:
    """Turn an error of the operating system into a HostError, which tells the user what to do."""
    try:
        yield
    except OSError as error:
        raise HostError.from_os(error) from error


def start_event(plan: Plan, options: RunOptions, session: str | None, *, jobs: int) -> RunStarted:
    """Return the first event of a run's journal."""
    matrix, timeout = plan.matrix, options.policy.timeout
    paths = {"matrix": matrix.path, "work": options.work, "history": options.reporting.history}
    named = {name: str(path) if path else None for name, path in paths.items()}
    return RunStarted(
        source=git.describe(matrix.project.source),
        command=_command(plan, options, session),
        jobs=jobs,
        strict=options.strict,
        build_only=options.build_only,
        narrowed=options.narrowed,
        shard=plan.shard,
        origin=RunInvocation(
            directory=str(Path.cwd()), flags=matrix.flags, timeout=timeout, **named
        ),
        cells=plan.cells,
    )


def _command(plan: Plan, options: RunOptions, session: str | None) -> tuple[str, ...]:
    """Return the command that repeats the run, without its choice of cells and cases."""
    matrix = plan.matrix
    command = ["harness", "run", *([str(matrix.path)] if matrix.path else [])]
    command = [*shlex.split(session), "--"] if session else command
    command += [*matrix.flags, *options.flags, *(["--offline"] if plan.offline else [])]
    # A session finds its own matrix, and nox goes to its noxfile's directory by itself.
    paths = [options.work] if session else [options.work, matrix.path]
    if command[0] != "nox" and _has_relative_path(paths, matrix.flags):
        command += ["-C", str(Path.cwd())]
    return tuple(command)


def _has_relative_path(paths: Sequence[Path | None], flags: Sequence[str]) -> bool:
    """Return whether a command may mean something else in another directory."""
    if any(path and not path.is_absolute() for path in paths):
        return True
    # A source directory, a compiler or a toolchain file may be given as the value of a flag.
    values = (v for word in flags[1::2] for v in (word, word.partition("=")[2]) if v)
    return any(not Path(value).is_absolute() and os.path.lexists(value) for value in values)
