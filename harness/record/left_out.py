"""Keeps which cells past runs could not run, for the page's signs of those runs.

Such a run says nothing of the cell's cases, so it has no record, and no part in a comparison.
"""

import sqlite3
import zlib
from collections.abc import Sequence

from msgspec import msgpack

from harness.model.changes import PastCell, PastRun
from harness.model.results import LEFT_OUT, Run, Status

_MOST_RUNS = 1000
_DAY = 24 * 3600
_TABLE = """CREATE TABLE IF NOT EXISTS left_out (
    started REAL PRIMARY KEY, revision TEXT, statuses BLOB NOT NULL)"""


class LeftOutCells:
    """A history's excluded and unavailable cells, run by run, within one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(_TABLE)

    def fill_in(self, past: Sequence[PastRun], run: Run, most: int) -> list[PastRun]:
        """Add what the runs before `run` left out of its cells, and return the latest `most`."""
        runs, ids = {each.started: each for each in past}, {cell.id for cell in run.cells}
        query = "SELECT started, revision, statuses FROM left_out WHERE started < ? ORDER BY 1 DESC"
        for started, commit, packed in self._db.execute(query, (run.started,)):
            if sum(other > started for other in runs) >= most:
                break
            statuses = msgpack.decode(zlib.decompress(packed), type=dict[str, str])
            cells = {
                id: PastCell(status=status, cases=(), verdicts=b"")
                for id, status in statuses.items()
                if id in ids
            }
            # A run that has only an excluded cell in common with this one tells nothing new.
            if started in runs or any(c.status == Status.UNAVAILABLE for c in cells.values()):
                cells |= runs[started].cells if started in runs else {}
                runs[started] = PastRun(started=started, commit=commit, cells=cells)
        return [runs[started] for started in sorted(runs)[-most:]]

    def add(self, run: Run, days: int) -> None:
        """Keep the run's own, and forget those of runs that are too old or too many."""
        self._db.execute("DELETE FROM left_out WHERE started = ?", (run.started,))
        if statuses := {cell.id: cell.status for cell in run.cells if cell.status in LEFT_OUT}:
            values = run.started, run.source.commit, zlib.compress(msgpack.encode(statuses))
            self._db.execute("INSERT INTO left_out VALUES (?, ?, ?)", values)
        self._db.execute(
            """DELETE FROM left_out WHERE started < ?
            OR started <= (SELECT started FROM left_out ORDER BY 1 DESC LIMIT 1 OFFSET ?)""",
            (run.started - days * _DAY, _MOST_RUNS),
        )
