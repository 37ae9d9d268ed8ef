"""The frame of every run: its folder and journal first, its history and reports last."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing

from harness.engine.options import Reporting
from harness.engine.remembering import History
from harness.engine.resuming import Resumption
from harness.model.errors import HostError
from harness.model.events import Emit, RunFinished, RunStarted
from harness.model.results import Run
from harness.record import artifacts
from harness.record.folder import JUNIT, JUNIT_PARTS, PAGE, RunFolder, claim, make_latest, make_way
from harness.record.journal import Journal
from harness.record.masking import Mask
from harness.report.junit import write_junit
from harness.report.junit_parts import write_junit_parts
from harness.report.page.write import write_page
from harness.system.interrupts import stopping


def record(
    started: RunStarted,
    mask: Mask,
    reporting: Reporting,
    listeners: Sequence[Emit],
    act: Callable[[RunFolder, Journal, threading.Event], bool | RunFinished],
    resumption: Resumption | None = None,
) -> Run:
    """`act` does the run's work until the event is set. It says whether it failed fast, or else
    gives the run's last event itself."""
    stop = threading.Event()
    try:
        history = History(reporting, started, resumed=bool(resumption))
        place = resumption.folder if resumption else reporting.folder
        with claim(place, mask) as folder, stopping(stop) as signals:
            if resumption:
                journal = resumption.reopen(folder, listeners)
            else:
                numbered = () if started.basis else started.numbered_logs
                make_way(folder.path, [cell.id for cell in started.cells], numbered)
                artifacts.clear(folder.path)
                journal = Journal.begin(folder, started, listeners)
            with closing(journal):
                if not place:
                    make_latest(folder.path)
                end = act(folder, journal, stop)
                if isinstance(end, bool):
                    end = RunFinished(signal=signals[0] if signals else None, failed_fast=end)
                journal.emit(end)
                run, past = history.conclude(journal)
            write_junit(run, folder.path / JUNIT)
            if reporting.split_junit:
                write_junit_parts(run, folder.path / JUNIT_PARTS)
            write_page(run, past, folder.path / PAGE)
    except OSError as error:
        raise HostError.from_os(error) from error
    return run
