"""The store of ratings that lies beside a score table, or in a run's folder.

It is an SQLite file that only grows. Any number of processes may write to it, and a rating is on disk when
`add` returns. It uses a rollback journal, so it can be read in a read-only folder.
"""

import math
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llmeval.errors import InputError
from llmeval.guard import require_writable
from llmeval.labels.views import Show
from llmeval.scores.formats.files import RUN_TABLE, table_path

FILE_NAME = "ratings.sqlite"
FORMAT_VERSION = 1
# Another writer holds the file only while it inserts, which takes seconds for a million ratings.
_WAIT_SECONDS = 60
_SCHEMA = """
CREATE TABLE ratings (
    id INTEGER PRIMARY KEY, view TEXT NOT NULL, criterion TEXT NOT NULL, rater TEXT NOT NULL, value REAL,
    comment TEXT NOT NULL, show TEXT NOT NULL, adjudicated INTEGER NOT NULL, row TEXT NOT NULL,
    merged INTEGER NOT NULL, given REAL NOT NULL, withdrawn INTEGER NOT NULL DEFAULT 0
)
"""
# A later rating with the same values in these columns takes the place of an earlier one.
IDENTITY = ["view", "row", "criterion", "rater", "adjudicated"]


class Rating(NamedTuple):
    """One person's answer to one question about one view."""

    view: int  # From `views_of(table, show).hashes`.
    criterion: str  # The column that it is for.
    rater: str
    value: float | None  # None is a skip. In a battle, 1 means that the response shown first won.
    comment: str = ""
    show: Show = "response"
    adjudicated: bool = False  # It overrules the view's other ratings.
    row: int = 0  # From `row_hashes`, if the rating is for one row only.
    merged: bool = False  # `add-labels` has put it into the table wherever it counts.


_TYPES: dict[str, Any] = {
    **dict.fromkeys(("view", "row"), np.uint64),
    **dict.fromkeys(("criterion", "rater", "comment", "show"), "str"),
    **dict.fromkeys(("adjudicated", "merged"), bool),
    "value": float,
}


def as_frame(ratings: Iterable[Sequence[object]] = ()) -> pd.DataFrame:
    return pd.DataFrame(list(ratings), columns=Rating._fields, dtype=object).astype(_TYPES)


class RatingStore:
    """The ratings of one score table. Each call uses a connection of its own, so threads may share it."""

    def __init__(self, table: Path) -> None:
        file = (table_path(table) if table.is_dir() else table.expanduser()).resolve()
        self.path = file.with_name(FILE_NAME if file.name == RUN_TABLE else f"{file.name}.{FILE_NAME}")

    def add(self, ratings: Iterable[Rating], withdraw: Iterable[int] = ()) -> list[int]:
        """Keep ratings and withdraw those with the given ids, all or none. Returns the new ids."""
        ratings = list(ratings)
        if any(it.value is not None and not math.isfinite(it.value) for it in ratings):
            raise InputError("A rating must be a finite number, or a skip.")
        require_writable(self.path)
        fields = ", ".join(Rating._fields)
        with self._connection("rwc") as db:
            db.execute("PRAGMA synchronous = EXTRA")
            db.execute("BEGIN IMMEDIATE")
            if not self._is_made(db):
                db.execute(_SCHEMA)
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            db.executemany("UPDATE ratings SET withdrawn = 1 WHERE id = ?", [(int(it),) for it in withdraw])
            (last,) = db.execute("SELECT coalesce(max(id), 0) FROM ratings").fetchone()
            db.executemany(
                f"INSERT INTO ratings ({fields}, given) VALUES ({'?, ' * len(Rating._fields)}?)",
                ((*_as_stored(it), time.time()) for it in ratings),
            )
            db.execute("COMMIT")
        return list(range(last + 1, last + 1 + len(ratings)))

    def history(self) -> pd.DataFrame:
        """The ratings that were not withdrawn, oldest first and indexed by id, replaced ones included."""
        if not self.path.is_file():
            return as_frame()
        # Not "ro": after a writer was killed, the next reader rolls its journal back.
        with self._connection("rw") as db:
            db.execute("BEGIN")
            query = f"SELECT id, {', '.join(Rating._fields)} FROM ratings WHERE NOT withdrawn ORDER BY id"
            rows = db.execute(query).fetchall() if self._is_made(db) else []
        ratings = ((int(view, 16), *rest, int(row, 16), merged) for _, view, *rest, row, merged in rows)
        return as_frame(ratings).set_axis(pd.Index([it[0] for it in rows], dtype=int))

    def _is_made(self, db: sqlite3.Connection) -> bool:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade llmeval."
            )
        if not version and db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise InputError(f"{self.path} is not a store of ratings. Move it elsewhere.")
        return bool(version)

    @contextmanager
    def _connection(self, mode: str) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.as_uri()}?mode={mode}"
        try:
            with closing(sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)) as db:
                yield db
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"Cannot use the ratings in {self.path}: {error}. Check its permissions and the free disk "
                "space, or restore it from a copy."
            ) from None


def _as_stored(rating: Rating) -> tuple[object, ...]:
    view, *rest, row, merged = rating
    return (f"{view:016x}", *rest, f"{row:x}", merged)


def as_ratings(ratings: pd.DataFrame) -> list[Rating]:
    cells = ratings[list(Rating._fields)].astype(object)
    return list(map(Rating._make, cells.where(cells.notna(), None).to_numpy().tolist()))


def current(history: pd.DataFrame) -> pd.DataFrame:
    """Each rater's last word on each view and criterion."""
    return history.drop_duplicates(IDENTITY, keep="last")
