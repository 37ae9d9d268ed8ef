"""Stores the coverage totals of past runs, and compares a run's total with them.

Two totals can be compared only if the same cells were measured, so each is stored under its cells.
"""

import sqlite3

from harness.model.coverage import CoverageChange, RunCoverage
from harness.model.results import Run
from harness.system.files import digest

_MAX_RUNS = 1000
_DAY = 24 * 3600
_TABLE = """CREATE TABLE IF NOT EXISTS coverage (
    cells TEXT NOT NULL, started REAL NOT NULL, revision TEXT, lines INTEGER NOT NULL,
    covered INTEGER NOT NULL, PRIMARY KEY (cells, started))"""
_LAST = """SELECT started, revision, lines, covered FROM coverage
    WHERE cells = ? AND started < ? ORDER BY started DESC"""
# The last two totals outlast a pause, so that a run which is merged again keeps its change.
_FORGET = """DELETE FROM coverage WHERE rowid IN (
    SELECT row FROM (
        SELECT rowid AS row, started,
            row_number() OVER (PARTITION BY cells ORDER BY started DESC) AS place,
            row_number() OVER (ORDER BY started DESC) AS place_of_all
        FROM coverage)
    WHERE (started < ? AND place > 2) OR place_of_all > ?)"""


class CoverageHistory:
    """The history's table of complete coverage totals. An instance is for one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(_TABLE)

    def add(self, run: Run, total: RunCoverage, days: int) -> CoverageChange | None:
        """Store a run's total, and return how it differs from the last one of the same cells."""
        key = digest(sorted(total.cells)), run.started
        last = self._db.execute(_LAST, key).fetchone()
        values = *key, run.source.commit, total.lines, total.covered
        self._db.execute("REPLACE INTO coverage VALUES (?, ?, ?, ?, ?)", values)
        self._db.execute(_FORGET, (run.started - days * _DAY, _MAX_RUNS))
        if not last:
            return None
        since, commit, lines, covered = last
        points = round(100 * (total.covered / total.lines - covered / lines), 2) or 0.0
        return CoverageChange(
            points=points, since=since, commit=commit, lines=lines, covered=covered
        )
