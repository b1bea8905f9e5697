"""A labeling session is kept in two more tables of the store of ratings. The score table stays as it is."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmeval.betting.pool.goal import Goal
from llmeval.labels.criteria import Criterion
from llmeval.labels.old_store import RatingStore
from llmeval.labels.views import Show
from llmeval.scores.schema import folded

# Of each row at the start: the hashes of its ids and its view, its unit, the round of select that drew it,
# and the label that was known for it, or NaN.
ROW_FIELDS = np.dtype([("row", "<u8"), ("view", "<u8"), ("unit", "<i8"), ("round", "<i8"), ("known", "<f8")])
_TABLES = (
    "sessions (id INTEGER PRIMARY KEY, criterion TEXT NOT NULL, settings TEXT NOT NULL, rows BLOB NOT NULL)",
    "draws (session INTEGER, number INTEGER, entry TEXT NOT NULL, PRIMARY KEY (session, number))",
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The first of the `criteria` is the label. Without a `goal`, the units are taken in their order.

    The goal's budget sizes the bets and never changes, while `budget` may. With `selected`, the rows are
    those that select drew. `options` are the command's own, for when it is started again.
    """

    models: Sequence[str]
    criteria: Sequence[Criterion]
    goal: Goal | None = None
    budget: int | None = None
    show: Show = "response"
    selected: bool = False
    seed: int = 0
    options: Mapping[str, Any]

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        found = json.loads(text)
        criteria = [Criterion(**it) for it in found["criteria"]]
        return cls(**found | {"criteria": criteria, "goal": found["goal"] and Goal(**found["goal"])})


@dataclass(frozen=True)
class SessionRecord:
    """`rows` has the ROW_FIELDS, and `draws` an entry for each draw: with a goal, that of `Pool.record`."""

    settings: Settings
    rows: NDArray[np.void]
    draws: Sequence[Mapping[str, Any]] = ()
    number: int | None = None


class SessionStore(RatingStore):
    """For each criterion, the last session counts. The ratings of earlier ones are known labels."""

    def criteria(self) -> list[str]:
        return [name for (name,) in self._read("SELECT DISTINCT criterion FROM sessions")]

    def last(self, criterion: str) -> SessionRecord | None:
        query = "SELECT id, settings, rows FROM sessions WHERE criterion = ? ORDER BY id DESC LIMIT 1"
        if not (found := self._read(query, folded(criterion))):
            return None
        number, settings, rows = found[0]
        draws = self._read("SELECT entry FROM draws WHERE session = ? ORDER BY number", number)
        entries = [json.loads(entry) for (entry,) in draws]
        return SessionRecord(Settings.from_json(settings), np.frombuffer(rows, ROW_FIELDS), entries, number)

    def keep(self, record: SessionRecord) -> int:
        """Store a new session, or a resumed one's settings. Returns its number."""
        self.add([])
        settings, name = json.dumps(asdict(record.settings)), folded(record.settings.criteria[0].name)
        with self._connection("rw") as db:
            db.execute("BEGIN IMMEDIATE")
            for table in _TABLES:
                db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            (number,) = db.execute(
                "INSERT INTO sessions VALUES (?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET settings = excluded.settings RETURNING id",
                (record.number, name, settings, record.rows.tobytes()),
            ).fetchone()
            db.execute("COMMIT")
        return int(number)

    def add_draws(self, session: int, first: int, entries: Sequence[Mapping[str, Any]]) -> None:
        with self._connection("rw") as db:
            db.execute("PRAGMA synchronous = EXTRA")
            db.execute("BEGIN IMMEDIATE")
            lines = [(session, number, json.dumps(it)) for number, it in enumerate(entries, first)]
            db.executemany("INSERT INTO draws VALUES (?, ?, ?)", lines)
            db.execute("COMMIT")

    def _read(self, query: str, *values: object) -> list[Any]:
        if not self.path.is_file():
            return []
        with self._connection("rw") as db:
            has_sessions = self._is_made(db) and db.execute("PRAGMA table_info(sessions)").fetchall()
            return db.execute(query, values).fetchall() if has_sessions else []
