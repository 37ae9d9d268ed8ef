"""The SQLite file that holds a history: its tables, and how it is told from anyone else's."""

import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event

from harness.model.errors import UsageError
from harness.system import cache_layout, locks
from harness.system.files import real, replacing

FORMAT = 1

_APPLICATION = int.from_bytes(b"MxHi")
_HEADER = struct.Struct(">16s44xI4xI")
_WAIT_SECONDS = 120
_OTHER = "Give --history another file."
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;  -- The file shrinks as it forgets.
    BEGIN;
    PRAGMA application_id = {_APPLICATION};
    PRAGMA user_version = {FORMAT};
    -- Lists of cases, objects and warnings, which most cells and nights have in common.
    CREATE TABLE lists (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, content BLOB NOT NULL);
    -- What one run showed of a cell; or, as the cell's summary, what all runs did up to `at`.
    CREATE TABLE records (
        cell TEXT NOT NULL, is_summary INTEGER NOT NULL, at REAL NOT NULL, started REAL NOT NULL,
        cases INTEGER NOT NULL, objects INTEGER NOT NULL, warnings INTEGER NOT NULL,
        rest BLOB NOT NULL
    );
    CREATE INDEX by_cell ON records (cell, is_summary, at, started);
    -- How many runs have been added since the last one that had the cell.
    CREATE TABLE cells (cell TEXT PRIMARY KEY, absences INTEGER NOT NULL) WITHOUT ROWID;
    COMMIT;
"""


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """Makes the file if it is missing or empty."""
    if path.exists() and not path.is_file():
        raise UsageError(f"the history {path} is not a file. {_OTHER}")
    path = real(path)
    with locks.hold(cache_layout.history_lock(path), Event()):
        if not path.exists() or not path.stat().st_size:
            _create(path)
        _check(path)
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as db:
            yield db


def _create(path: Path) -> None:
    """In one step, so that no other run takes half of it for someone else's file."""
    with replacing(path) as draft:
        # SQLite does not say why it cannot make a file, so it is left none to make.
        draft.touch()
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(f"PRAGMA journal_mode = MEMORY; {_SCHEMA}")


@contextmanager
def writing(db: sqlite3.Connection) -> Iterator[None]:
    """One run at a time, and all or nothing. The rollback journal is gone when it ends."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _check(path: Path) -> None:
    """By its first bytes, since SQLite may write to a database merely on opening it."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    magic, version, application = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    if (magic, application) != (b"SQLite format 3\0", _APPLICATION):
        raise UsageError(f"{path} is not a history, and is left as it is. {_OTHER}")
    if version > FORMAT:
        raise UsageError(f"the history {path} is of a newer format. Upgrade matrix-harness.")
