"""Stores which cells past runs left out, so that the HTML report can mark those runs.

A run that left a cell out says nothing about the cell's cases. So the history has no record of the
cell for that run, and comparisons ignore it.
"""

import sqlite3
import zlib
from collections.abc import Sequence

from msgspec import msgpack

from harness.model.changes import PastCell, PastRun
from harness.model.results import LEFT_OUT, CellStatus, Run

_MAX_RUNS = 1000
_DAY = 24 * 3600
_TABLE = """CREATE TABLE IF NOT EXISTS left_out (
    started REAL PRIMARY KEY, revision TEXT, statuses BLOB NOT NULL)"""


class ExcludedCellsHistory:
    """The history's table of the excluded and unavailable cells of each run.

    An instance is for use within one transaction.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(_TABLE)

    def fill_in(self, past: Sequence[PastRun], run: Run, limit: int) -> list[PastRun]:
        """Add the cells of `run` that past runs left out, and return the latest of those runs."""
        runs, ids = {each.started: each for each in past}, {cell.id for cell in run.cells}
        query = "SELECT started, revision, statuses FROM left_out WHERE started < ? ORDER BY 1 DESC"
        for started, commit, packed in self._db.execute(query, (run.started,)):
            if sum(other > started for other in runs) >= limit:
                break
            statuses = msgpack.decode(zlib.decompress(packed), type=dict[str, str])
            shared = {id: status for id, status in statuses.items() if id in ids}
            # A run that shares only an excluded cell with this run is not worth showing.
            if started in runs or CellStatus.UNAVAILABLE in shared.values():
                cells = {id: PastCell(status=shared[id], cases=(), verdicts=b"") for id in shared}
                cells |= runs[started].cells if started in runs else {}
                runs[started] = PastRun(started=started, commit=commit, cells=cells)
        return [runs[started] for started in sorted(runs)[-limit:]]

    def add(self, run: Run, days: int) -> None:
        """Store the cells that a run left out, and forget runs that are too old or too many."""
        self._db.execute("DELETE FROM left_out WHERE started = ?", (run.started,))
        if statuses := {cell.id: cell.status for cell in run.cells if cell.status in LEFT_OUT}:
            values = run.started, run.source.commit, zlib.compress(msgpack.encode(statuses))
            self._db.execute("INSERT INTO left_out VALUES (?, ?, ?)", values)
        self._db.execute(
            """DELETE FROM left_out WHERE started < ?
            OR started <= (SELECT started FROM left_out ORDER BY 1 DESC LIMIT 1 OFFSET ?)""",
            (run.started - days * _DAY, _MAX_RUNS),
        )
