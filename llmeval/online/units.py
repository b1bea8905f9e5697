"""Which column names the users of an experiment."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping

from llmeval.scores.schema import USER_COLUMNS, folded

_ROWS_TO_TELL = 1000  # If so many rows have one value for each model, it names an account and not a user.
_UNITS = ("cluster", *USER_COLUMNS)


def unit_columns(names: Iterable[str]) -> list[str]:
    """The columns that may name a row's user, the widest unit first."""
    return sorted((it for it in names if folded(it) in _UNITS), key=lambda it: _UNITS.index(folded(it)))


def adopt_user_column(db: sqlite3.Connection, users: Mapping[str, Collection[str]], n_models: int) -> str:
    """Record the first of these `unit_columns` that tells users apart, and return it; or "" if none does.

    `users` are the values of rows that are about to be stored, "" where blank.
    """
    first = db.execute("SELECT details FROM rows WHERE id = 1").fetchone()
    passed_over = {
        name for name, it in json.loads(first[0] if first else "{}").items() if it not in (None, "")
    }
    for name, values in users.items():
        few = n_models * (name != "cluster" and (len(values) >= _ROWS_TO_TELL or name in passed_over))
        if len(set(values) - {""}) > few:
            db.execute("UPDATE settings SET unit = ?", [name])
            return name
    return ""
