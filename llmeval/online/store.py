"""The SQLite database of an experiment. docs/guide-online.md describes its tables."""

import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from llmeval.errors import InputError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"llAB")
_WAIT_SECONDS = 600  # Another process may hold the lock for minutes while it adds millions of rows.
_CACHE_KIB = 262_144  # Random ids touch the whole index of rows, so it should stay in memory.
_TABLES = f"""
CREATE TABLE settings (json TEXT NOT NULL);
CREATE TABLE judges (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE rows (
    id INTEGER PRIMARY KEY, item TEXT NOT NULL, model INTEGER NOT NULL, task TEXT NOT NULL,
    split TEXT NOT NULL, scores BLOB NOT NULL, details TEXT NOT NULL, UNIQUE (item, model, task)
);
CREATE TABLE pairs (id INTEGER PRIMARY KEY, baseline INTEGER NOT NULL, candidate INTEGER NOT NULL);
CREATE TABLE blocks (id INTEGER PRIMARY KEY, chances BLOB NOT NULL);
CREATE TABLE bets (id INTEGER PRIMARY KEY, frozen BLOB NOT NULL);
CREATE TABLE requests (
    id INTEGER PRIMARY KEY, row INTEGER NOT NULL UNIQUE, scores BLOB NOT NULL, label REAL, first_label REAL
);
CREATE TABLE labels (
    id INTEGER PRIMARY KEY, row INTEGER NOT NULL, label REAL NOT NULL, kind TEXT NOT NULL
);
CREATE INDEX labels_by_kind ON labels (kind, row);
CREATE TABLE events (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, rows INTEGER NOT NULL, bets INTEGER NOT NULL,
    labels INTEGER NOT NULL
);
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, verdict TEXT NOT NULL, n_labeled INTEGER NOT NULL
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION}
"""


class ExperimentStore:
    """One connection, whose transactions are whole, durable, and safe beside other processes and threads."""

    def __init__(self, path: Path | None) -> None:
        self.name = "The experiment" if path is None else str(path)
        self._lock = threading.RLock()
        with self._explained():
            self._db = sqlite3.connect(
                ":memory:" if path is None else path.absolute(),
                timeout=_WAIT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            self.close = weakref.finalize(self, self._db.close)
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")

    @classmethod
    def create(cls, path: Path | None, settings: str) -> "ExperimentStore":
        taken = InputError(
            f"{path} already exists. Resume it (ABTest.open, `llmeval ab status`), or choose another path."
        )
        if path is not None:
            if path.exists() and path.stat().st_size:
                raise taken
            path.parent.mkdir(parents=True, exist_ok=True)
        store = cls(path)
        with store._explained():
            # Random ids touch most of a large index, which larger pages write back in fewer calls.
            store._db.execute("PRAGMA page_size = 16384")
            store._db.execute("PRAGMA journal_mode = WAL")
        with store.writing() as db:
            if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise taken
            for statement in _TABLES.split(";"):
                db.execute(statement)
            db.execute("INSERT INTO settings VALUES (?)", [settings])
        return store

    @classmethod
    def open(cls, path: Path) -> "ExperimentStore":
        if not path.is_file():
            raise InputError(f"There is no experiment at {path}. Start one with `llmeval ab new`.")
        store = cls(path)
        with store.reading() as db:
            application, version = db.execute(
                "SELECT * FROM pragma_application_id, pragma_user_version"
            ).fetchone()
        if application != _APPLICATION_ID:
            raise InputError(f"{path} is not an experiment. Name the file that `llmeval ab new` made.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this llmeval reads up to {FORMAT_VERSION}. "
                "Upgrade to a newer llmeval."
            )
        return store

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self.name} cannot be used as an experiment: {error}. Check that it is the file that "
                "`llmeval ab new` made, on a local disk with room to write."
            ) from None

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
            if self._db.in_transaction:
                yield self._db
                return
            with self._db:
                self._db.execute(begin)
                yield self._db

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("BEGIN IMMEDIATE")


def last_id(db: sqlite3.Connection, table: str) -> int:
    """A table's length, without counting: ids run from 1, and nothing is ever deleted."""
    return int(db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0])
