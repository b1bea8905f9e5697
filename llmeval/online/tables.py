"""The tables of an experiment's database, which docs/internals/stores.md describes."""

import sqlite3

FORMAT_VERSION = 3
LARGEST_ID = 2**63 - 1
APPLICATION_ID = int.from_bytes(b"llAB")
_TABLES = """
CREATE TABLE settings (json TEXT NOT NULL, unit TEXT);
CREATE TABLE judges (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE rows (
    id INTEGER PRIMARY KEY, item TEXT NOT NULL, model INTEGER NOT NULL, task TEXT NOT NULL,
    split TEXT NOT NULL, scores BLOB NOT NULL, details TEXT NOT NULL, unit TEXT NOT NULL,
    failed INTEGER NOT NULL, UNIQUE (item, model, task)
);
CREATE TABLE retries (
    id INTEGER PRIMARY KEY, row INTEGER NOT NULL UNIQUE, scores BLOB NOT NULL, details TEXT NOT NULL
);
CREATE TABLE tallies (
    model INTEGER, split TEXT, n INTEGER NOT NULL, in_steps INTEGER NOT NULL, PRIMARY KEY (model, split)
) WITHOUT ROWID;
CREATE TABLE pairs (id INTEGER PRIMARY KEY, baseline INTEGER NOT NULL);
CREATE TABLE draws (
    id INTEGER PRIMARY KEY, asked INTEGER, blocks INTEGER NOT NULL, unmatched INTEGER NOT NULL,
    models TEXT NOT NULL, rater TEXT, reuses INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE blocks (id INTEGER PRIMARY KEY, rows BLOB NOT NULL, chances BLOB NOT NULL);
CREATE TABLE steps (
    id INTEGER PRIMARY KEY, draw INTEGER NOT NULL, block INTEGER, written_off INTEGER NOT NULL,
    rater TEXT, presumed INTEGER NOT NULL DEFAULT 0, fresh INTEGER NOT NULL DEFAULT 1
);
CREATE TABLE requests (
    id INTEGER PRIMARY KEY, step INTEGER NOT NULL, model INTEGER NOT NULL, row INTEGER NOT NULL UNIQUE,
    scores BLOB NOT NULL, frozen BLOB, failed INTEGER NOT NULL, label REAL, uncorrected REAL, view INTEGER
);
CREATE TABLE labels (
    id INTEGER PRIMARY KEY, row INTEGER NOT NULL, label REAL, kind TEXT NOT NULL, rater TEXT NOT NULL,
    comment TEXT NOT NULL, named INTEGER NOT NULL DEFAULT 1, view INTEGER
);
CREATE TABLE events (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, rows INTEGER NOT NULL, retries INTEGER NOT NULL,
    draws INTEGER NOT NULL, labels INTEGER NOT NULL
);
CREATE TABLE verdicts (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, verdict TEXT NOT NULL, n_labeled INTEGER NOT NULL,
    model INTEGER NOT NULL
)
"""
# These are worked out from the other tables, as an index is.
_INDEXES_AND_VERSION = f"""
CREATE TABLE key_columns (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE row_keys (batch INTEGER PRIMARY KEY, keys BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS labels_by_row ON labels (row);
CREATE INDEX IF NOT EXISTS unrequested_labels ON labels (row) WHERE kind = 'unrequested';
CREATE INDEX failed_rows ON rows (id) WHERE failed;
CREATE INDEX labels_by_view ON labels (view);
CREATE INDEX requests_by_view ON requests (view);
CREATE INDEX requests_by_step ON requests (step);
CREATE INDEX waiting_requests ON requests (step) WHERE label IS NULL;
CREATE INDEX presumed_steps ON steps (draw) WHERE presumed;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION}
"""


def _execute_all(db: sqlite3.Connection, statements: str) -> None:
    """Unlike `executescript`, this stays within the transaction."""
    for statement in statements.split(";"):
        db.execute(statement)


def make_tables(db: sqlite3.Connection) -> None:
    _execute_all(db, _TABLES)


def make_indexes(db: sqlite3.Connection) -> None:
    """Make the indexes, and mark the file as an experiment of today's format."""
    _execute_all(db, _INDEXES_AND_VERSION)


def last_id(db: sqlite3.Connection, table: str) -> int:
    """A table's length, without counting: ids run from 1, and nothing is ever deleted."""
    return int(db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0])
