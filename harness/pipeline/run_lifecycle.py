"""The frame of every run: its directory and journal first, its history and reports last."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing

from harness.model.errors import HostError
from harness.model.events import Emit, RunFinished, RunStarted
from harness.model.results import Run
from harness.pipeline.options import ReportOptions
from harness.pipeline.resume.reopen import ResumePlan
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
from harness.system.signals import stop_on_interrupt


def record_run(
    started: RunStarted,
    redactor: SecretRedactor,
    reporting: ReportOptions,
    listeners: Sequence[Emit],
    act: Callable[[RunDirectory, JournalWriter, threading.Event], bool | RunFinished],
    resumption: ResumePlan | None = None,
) -> Run:
    """`act` does the run's work until the event is set. It says whether it failed fast, or else
    gives the run's last event itself."""
    stop = threading.Event()
    try:
        history = HistoryUpdater(reporting, started, resumed=bool(resumption))
        place = resumption.directory if resumption else reporting.directory
        with claim_run_directory(place, redactor) as directory, stop_on_interrupt(stop) as signals:
            if resumption:
                journal = resumption.reopen(directory, listeners)
            else:
                numbered = () if started.basis else started.numbered_logs
                remove_earlier_run(directory.path, [cell.id for cell in started.cells], numbered)
                clear_artifacts(directory.path)
                journal = JournalWriter.begin(directory, started, listeners)
            with closing(journal):
                if not place:
                    mark_as_latest(directory.path)
                end = act(directory, journal, stop)
                if isinstance(end, bool):
                    end = RunFinished(signal=signals[0] if signals else None, failed_fast=end)
                journal.emit(end)
                run, past = history.conclude(journal)
            write_junit(run, directory.path / JUNIT)
            if reporting.split_junit:
                write_junit_parts(run, directory.path / JUNIT_PARTS)
            write_html_report(run, past, directory.path / HTML_REPORT)
    except OSError as error:
        raise HostError.from_os(error) from error
    return run
