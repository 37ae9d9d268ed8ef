"""Creates and opens the SQLite file of a history, and refuses any file that is not one."""

import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event

from harness.cache import layout
from harness.model.errors import UsageError
from harness.system import locks
from harness.system.files import real, replacing

HISTORY_FORMAT = 1

_APPLICATION_ID = int.from_bytes(b"MxHi")
_HEADER = struct.Struct(">16s44xI4xI")
_WAIT_SECONDS = 120
_ADVICE = "Give --history another file."
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;  -- The file shrinks when records are deleted.
    BEGIN;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {HISTORY_FORMAT};
    -- Most cells and runs share their lists of cases, objects and warnings, so each is stored once.
    CREATE TABLE lists (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, content BLOB NOT NULL);
    -- A row holds a cell's results in one run, or the summary of all its runs up to `at`.
    CREATE TABLE records (
        cell TEXT NOT NULL, is_summary INTEGER NOT NULL, at REAL NOT NULL, started REAL NOT NULL,
        cases INTEGER NOT NULL, objects INTEGER NOT NULL, warnings INTEGER NOT NULL,
        rest BLOB NOT NULL
    );
    CREATE INDEX by_cell ON records (cell, is_summary, at, started);
    -- `absences` counts the runs that were added since the last one that had the cell.
    CREATE TABLE cells (cell TEXT PRIMARY KEY, absences INTEGER NOT NULL) WITHOUT ROWID;
    COMMIT;
"""


@contextmanager
def open_history(path: Path) -> Iterator[sqlite3.Connection]:
    """Lock and open a history file. Create it if it is missing or empty."""
    if path.exists() and not path.is_file():
        raise UsageError(f"the history {path} is not a file. {_ADVICE}")
    path = real(path)
    with locks.hold(layout.history_lock(path), Event()):
        if not path.exists() or not path.stat().st_size:
            _create(path)
        _check_header(path)
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as db:
            yield db


def _create(path: Path) -> None:
    """Create a history file atomically, so that no other run finds half of one and refuses it."""
    with replacing(path) as draft:
        # SQLite does not say why it cannot create a file, so the file is created for it.
        draft.touch()
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(f"PRAGMA journal_mode = MEMORY; {_SCHEMA}")


@contextmanager
def history_transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Hold a transaction that excludes other writers. Its rollback journal goes when it ends."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _check_header(path: Path) -> None:
    """Raise an error unless the file is a history that this version can read.

    Only the first bytes are read, because SQLite may write to a database just by opening it.
    """
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    magic, version, application = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    if (magic, application) != (b"SQLite format 3\0", _APPLICATION_ID):
        raise UsageError(f"{path} is not a history file, so it was left unchanged. {_ADVICE}")
    if version > HISTORY_FORMAT:
        raise UsageError(f"the history {path} has a newer format. Upgrade matrix-harness.")
