"""Stores the results of each cell across runs, and gives the next run its baseline.

A cell has one record for each recent run, and one summary of all but the latest of them. The
summary outlives the records, so a case's last verdict is not lost when its run is forgotten.
"""

import hashlib
import math
import sqlite3
import zlib
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, TypeVar

import msgspec
from msgspec import msgpack, structs

from harness.model.changes import PastCell, PastRun
from harness.model.results import Run, Verdict
from harness.results.history import baseline, fingerprints
from harness.results.history.baseline import FORBIDDEN, VERDICT_CODES, CellBaseline, CellRunRecord

HISTORY_READ_ERRORS = (msgspec.DecodeError, zlib.error, LookupError)
"""Reading a damaged record raises one of these."""
MAX_HISTORY_RUNS = 100
"""The history keeps at most this many runs of each cell."""
MAX_ABSENCES = 1000
"""A cell that is absent from this many runs in a row is taken to have left the matrix."""

_DAY = 24 * 3600
# A merge moves a cell's times by no more than their rounding.
_SAME_MOMENT = 0.01
_LISTS = {
    "cases": tuple[baseline.CaseKey, ...],
    "objects": tuple[str, ...],
    "warnings": tuple[fingerprints.DiagnosticKey, ...] | None,
}
_FORBIDDEN_AS_FLAKY = bytes.maketrans(bytes([FORBIDDEN]), bytes([VERDICT_CODES[Verdict.FLAKY]]))

_RunRecords = Mapping[str, CellRunRecord]
"""These are the records of one run, by cell."""
_S = TypeVar("_S", bound=CellBaseline)


class HistoryStore:
    """Reads and writes the cells' records in a history database, within one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._lists: dict[tuple[int, str], Any] = {}
        self._summaries: dict[str, tuple[float, CellBaseline]] = {}

    def withdraw(self, cells: Iterable[str], started: float) -> None:
        """Delete the records that a run stored for these cells before it was resumed."""
        statement = "DELETE FROM records WHERE cell = ? AND NOT is_summary AND started = ?"
        self._db.executemany(statement, ((cell, started) for cell in cells))

    def baselines(self, current: _RunRecords, ids: Iterable[str]) -> dict[str, CellBaseline]:
        """Return the baseline of each of the cells that an earlier run had.

        `current` has this run's records. A stored copy of the same run does not count as earlier.
        """
        moments = {c: current[c].at - _SAME_MOMENT if c in current else math.inf for c in ids}
        return {c: known for c, until in moments.items() if (known := self._baseline(c, until))}

    def past(self, current: _RunRecords, limit: int, run: Run | None = None) -> list[PastRun]:
        """List the latest earlier runs that had any of these cells or of `run`'s, oldest first."""
        query = "SELECT started, rowid FROM records WHERE cell = ? AND NOT is_summary AND at < ?"
        runs: dict[float, dict[str, int]] = {}
        moments = {cell.id: run.started for cell in run.cells} if run else {}
        for cell, now in (moments | {cell: each.at for cell, each in current.items()}).items():
            for started, row in self._db.execute(query, (cell, now - _SAME_MOMENT)):
                runs.setdefault(started, {})[cell] = row
        return [self._past_run(started, runs[started]) for started in sorted(runs)[-limit:]]

    def add(self, current: _RunRecords) -> None:
        """Store a run's records, in place of any earlier copy of them. Call `baselines` first."""
        self._db.execute("UPDATE cells SET absences = absences + 1")
        for cell, now in current.items():
            self._db.execute("REPLACE INTO cells VALUES (?, 0)", (cell,))
            self._db.execute(
                "DELETE FROM records WHERE cell = ? AND NOT is_summary AND at BETWEEN ? AND ?",
                (cell, now.at - _SAME_MOMENT, now.at + _SAME_MOMENT),
            )
            self._insert(cell, now.at, now)
            if summary := self._summaries.get(cell):
                self._db.execute("DELETE FROM records WHERE cell = ? AND is_summary", (cell,))
                self._insert(cell, *summary)

    def forget(self, now: float, days: int) -> None:
        """Delete the records that are too old or too many, once their cell's summary has them."""
        limits = {"oldest": now - days * _DAY, "runs": MAX_HISTORY_RUNS, "absences": MAX_ABSENCES}
        for statement in (
            """DELETE FROM records WHERE rowid IN (
                SELECT row FROM (
                    SELECT rowid AS row, cell, at, started,
                        row_number() OVER (PARTITION BY cell ORDER BY at DESC) AS place
                    FROM records WHERE NOT is_summary
                ) AS run
                WHERE (started < :oldest OR place > :runs)
                AND at <= (SELECT at FROM records WHERE cell = run.cell AND is_summary = 1))""",
            """DELETE FROM cells WHERE absences >= :absences
                AND (SELECT max(started) FROM records WHERE cell = cells.cell) < :oldest""",
            "DELETE FROM records WHERE cell NOT IN (SELECT cell FROM cells)",
            """DELETE FROM lists WHERE id NOT IN (SELECT cases FROM records
                UNION SELECT objects FROM records UNION SELECT warnings FROM records)""",
        ):
            self._db.execute(statement, limits)

    def _baseline(self, cell: str, until: float) -> CellBaseline | None:
        """Fold a cell's summary and its records up to a time into one baseline."""
        query = "SELECT rowid, at FROM records WHERE cell = ? AND is_summary = ? AND at > ?"
        summary = self._db.execute(query, (cell, True, -math.inf)).fetchone()
        # A run that is older than the summary can use only the records from before that run.
        usable = summary and summary[1] < until
        known = self._read(summary[0], CellBaseline) if usable else None
        since = summary[1] if usable else -math.inf
        rows = self._db.execute(f"{query} AND at < ? ORDER BY at", (cell, False, since, until))
        if later := rows.fetchall():
            records = (self._read(row, CellRunRecord) for row, _ in later)
            known = reduce(baseline.update_baseline, records, known or CellBaseline())
            if usable or not summary:
                self._summaries[cell] = later[-1][1], known
        return known

    def _past_run(self, started: float, rows: Mapping[str, int]) -> PastRun:
        cells, commit = {}, None
        for cell, row in rows.items():
            query = "SELECT cases, rest FROM records WHERE rowid = ?"
            cases, rest = self._db.execute(query, (row,)).fetchone()
            excerpt = _unpack(rest, _HistoryRecordExcerpt)
            verdicts, commit = excerpt.verdicts.translate(_FORBIDDEN_AS_FLAKY), excerpt.commit
            cases = self._read_list(cases, "cases")
            cells[cell] = PastCell(status=excerpt.status, cases=cases, verdicts=verdicts)
        return PastRun(started=started, commit=commit, cells=cells)

    def _read(self, row: int, kind: type[_S]) -> _S:
        query = f"SELECT {', '.join(_LISTS)}, rest FROM records WHERE rowid = ?"
        *ids, rest = self._db.execute(query, (row,)).fetchone()
        lists = {name: self._read_list(id, name) for id, name in zip(ids, _LISTS, strict=True)}
        record: _S = _unpack(rest, kind)
        return structs.replace(record, **lists)

    def _read_list(self, id: int, name: str) -> Any:
        if (id, name) not in self._lists:
            rows = self._db.execute("SELECT content FROM lists WHERE id = ?", (id,)).fetchall()
            self._lists[id, name] = _unpack(rows[0][0], _LISTS[name])
        return self._lists[id, name]

    def _insert(self, cell: str, at: float, record: CellBaseline) -> None:
        ids = [self._store_list(getattr(record, name)) for name in _LISTS]
        rest = zlib.compress(msgpack.encode(structs.replace(record, **dict.fromkeys(_LISTS, ()))))
        values = cell, not isinstance(record, CellRunRecord), at, record.started, *ids, rest
        self._db.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)

    def _store_list(self, items: object) -> int | None:
        """Store a list unless an equal one is stored already, and return its id."""
        content = msgpack.encode(items)
        digest = hashlib.sha256(content).digest()[:16]
        if row := self._db.execute("SELECT id FROM lists WHERE digest = ?", (digest,)).fetchone():
            return int(row[0])
        values = digest, zlib.compress(content)
        return self._db.execute("INSERT INTO lists VALUES (NULL, ?, ?)", values).lastrowid


class _HistoryRecordExcerpt(msgspec.Struct):
    """The part of a cell's stored record that the HTML report shows."""

    commit: str | None
    status: str
    verdicts: bytes


def _unpack(blob: bytes, kind: Any) -> Any:
    return msgpack.decode(zlib.decompress(blob), type=kind)
