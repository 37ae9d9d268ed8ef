"""Compares a run with its history, and adds it there."""

import errno
import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from harness.cache import layout
from harness.model.changes import PastRun, RunChanges
from harness.model.coverage import CoverageChange
from harness.model.errors import HostError, UsageError
from harness.model.events import ComparedWithHistory, HostFailed, RunStarted
from harness.model.results import Run, SourceRevision
from harness.pipeline.options import ReportOptions
from harness.results import (
    HISTORY_FORMAT,
    HISTORY_READ_ERRORS,
    CoverageHistory,
    ExcludedCellsHistory,
    HistoryStore,
    JournalWriter,
    cell_records,
    compare_with_baselines,
    history_transaction,
    keep_new_for_commit,
    open_history,
)
from harness.system.files import cache_dir

_PAST_RUNS = 14


class HistoryUpdater:
    """The writer that adds one run to its history file, if the run has one."""

    def __init__(self, reporting: ReportOptions, started: RunStarted, *, resumed: bool) -> None:
        """Refuse an unusable history file now, and not at the end of the run."""
        self._reporting, self._resumed, self._file = reporting, resumed, reporting.history
        if reporting.has_default_history and not (self._file or reporting.directory):
            self._file = default_history_file(started.source)
        if self._file:
            _check_usable(self._file, is_default=not reporting.history)
        elif reporting.fail_on_new:
            raise UsageError(
                "--fail-on-new needs a history, and a run with --report has none of its own. "
                "Add --history FILE."
            )

    def add_run(self, journal: JournalWriter) -> tuple[Run, Sequence[PastRun]]:
        """Add a finished run to the history. Return it, and the runs before it, oldest first."""
        run = journal.state.result()
        if not (file := self._file):
            return run, ()
        days, gate = self._reporting.history_days, self._reporting.fail_on_new
        try:
            changes, past = add_to_history(run, file, days, resumed=self._resumed, fail_on_new=gate)
            coverage = _add_coverage(run, file, days)
        except (sqlite3.Error, OSError, UsageError, *HISTORY_READ_ERRORS) as error:
            message = f"the run was not added to its history: {_explain(file, error)}"
            journal.emit(HostFailed(message=message, at=run.started + run.seconds))
            return journal.state.result(), ()
        journal.emit(ComparedWithHistory(changes=changes, fail_on_new=gate, coverage=coverage))
        return journal.state.result(), past


def add_to_history(
    run: Run, file: Path, days: int, *, resumed: bool = False, fail_on_new: bool = False
) -> tuple[RunChanges, Sequence[PastRun]]:
    """Store a run in a history file. Return what has changed, and the runs before it."""
    records = cell_records(run)
    with open_history(file) as db, history_transaction(db):
        store = HistoryStore(db)
        if resumed:
            store.withdraw(records, run.started)
        known = store.baselines(records, (cell.id for cell in run.cells))
        left_out = ExcludedCellsHistory(db)
        past = left_out.fill_in(store.past(records, _PAST_RUNS, run), run, _PAST_RUNS)
        left_out.add(run, days)
        store.add(records)
        store.forget(run.started, days)
    changes = compare_with_baselines(known, run, records)
    return keep_new_for_commit(changes, known, run.source.commit) if fail_on_new else changes, past


def _add_coverage(run: Run, file: Path, days: int) -> CoverageChange | None:
    """Store a run's coverage in a history file if it is complete, and return its change."""
    if not (run.coverage and run.coverage.complete):
        return None
    with open_history(file) as db, history_transaction(db):
        return CoverageHistory(db).add(run, run.coverage, days)


def default_history_file(project: SourceRevision) -> Path:
    """Return the project's history file in the cache."""
    return layout.history(Path(project.path), HISTORY_FORMAT)


def _check_usable(file: Path, *, is_default: bool) -> None:
    """Raise an error if a history file cannot be used. A fault in the cache is no usage error."""
    try:
        with open_history(file) as db:
            if not all(os.access(each, os.W_OK) for each in (file, file.resolve().parent)):
                raise PermissionError("it or its directory is read-only")
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it is damaged")
    except (sqlite3.Error, OSError) as error:
        if Path(getattr(error, "filename", None) or "").is_relative_to(cache_dir()):
            raise
        kind = HostError if is_default or _is_full(error) else UsageError
        raise kind(_explain(file, error)) from None
    except UsageError:
        if is_default:
            raise HostError(_explain(file, sqlite3.DatabaseError())) from None
        raise


def _is_full(error: sqlite3.Error | OSError) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    # To SQLite, a quota that is used up is a failed write.
    code = getattr(error, "sqlite_errorcode", None)
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)


def _explain(file: Path, error: BaseException) -> str:
    """Return the message for an error in using a history file."""
    if isinstance(error, UsageError):
        return str(error)
    if isinstance(error, OSError | sqlite3.OperationalError):
        cause = getattr(error, "strerror", None) or error
        fix = "Free some space or allow writing there, or give --history another file."
        return f"{file} cannot serve as a history: {cause}. {fix}"
    return f"the history {file} is damaged. Delete it, and the next run begins a new one."
