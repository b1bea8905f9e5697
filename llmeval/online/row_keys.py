"""Hashes of the cells that may tie rows together, such as a tenant's id or a prompt.

They are stored as rows arrive, so that choosing the unit reads no text.
"""

import json
import sqlite3
import struct
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from llmeval.arrays import Ints
from llmeval.rows import unit_columns
from llmeval.scores.schema import QUESTION_COLUMNS, QUESTION_IDS, folded

BLANK = 0
_ROWS_AT_ONCE = 200_000  # Bounds the memory that rows take as Python objects.


class RowKeys(NamedTuple):
    """By row: its model, its item's hash, and its hash in each column. Rows with no such cell are all 0."""

    model: Ints
    item: Ints
    columns: dict[str, Ints]


def key_columns(db: sqlite3.Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM key_columns ORDER BY id")]


def _hashed(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) >> 1 | 1 if text else BLANK


@lru_cache(maxsize=1024)
def _role(name: str) -> str | None:
    """A column's usual name if it may tie rows together, and else None."""
    return folded(name) if folded(name) == "cluster" or unit_columns([name]) else None


def _key(role: str, cell: Any, task: str) -> int:
    """The hash of a cell. Cells that a score table takes for equal get the same one."""
    if cell is None:
        return BLANK
    # A blank cell makes a column of whole numbers a float.
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    if role == "question":
        return _hashed("".join(unicodedata.normalize("NFC", text).split()))
    if role in QUESTION_COLUMNS:
        return _hashed(text)
    # Each task may number its questions from 1.
    return _hashed(f"{task}\n{text}" if role in QUESTION_IDS and text.strip() else text.strip())


def store_keys(db: sqlite3.Connection, rows_before: int, retries_before: int) -> None:
    """Store the keys of the rows and retries that came after these lengths. A retry's replace its row's."""
    new_rows = "SELECT id, model, task, item, details FROM rows WHERE id > ? AND details != '{}'"
    new_retries = """SELECT row, model, task, item, retries.details FROM retries JOIN rows ON rows.id = row
        WHERE retries.id > ?"""
    for query, after in ((new_rows, rows_before), (new_retries, retries_before)):
        cursor = db.execute(query, [after])
        while records := cursor.fetchmany(_ROWS_AT_ONCE):
            _store_batch(db, records)


def _store_batch(db: sqlite3.Connection, records: Iterable[tuple[int, int, str, str, str]]) -> None:
    roles, packed = {name: folded(name) for name in key_columns(db)}, []
    for row, model, task, item, details in records:
        cells = json.loads(details)
        for name in filter(_role, cells.keys() - roles.keys()):
            db.execute("INSERT INTO key_columns (name) VALUES (?)", [name])
            roles[name] = folded(name)
        if roles:
            keys = [_key(role, cells.get(name), task) for name, role in roles.items()]
            packed.append((row, struct.pack(f"<{2 + len(keys)}q", model, _hashed(f"{task}\n{item}"), *keys)))
    db.executemany("REPLACE INTO row_keys VALUES (?, ?)", packed)


class KeyCache:
    """Reads each row's keys once, when they are first wanted. Rows are given by position: the id minus 1."""

    def __init__(self, names: list[str], n_retries: int) -> None:
        self.names, self.n_retries = names, n_retries
        self.results: dict[object, Any] = {}  # What was worked out from these keys.
        self._keys, self._read = np.zeros((0, 2 + len(names)), np.int64), np.zeros(0, bool)

    def of(self, db: sqlite3.Connection, rows: Ints) -> RowKeys:
        if (more := rows.max(initial=-1) + 1 - len(self._read)) > 0:
            self._keys, self._read = np.pad(self._keys, ((0, more), (0, 0))), np.pad(self._read, (0, more))
        unread, width = rows[~self._read[rows]], self._keys.shape[1]
        query = "SELECT row - 1, keys FROM row_keys WHERE row IN (SELECT value FROM json_each(?))"
        for start in range(0, len(unread), _ROWS_AT_ONCE):
            wanted = json.dumps((unread[start : start + _ROWS_AT_ONCE] + 1).tolist())
            if found := dict(db.execute(query, [wanted])):
                # A column that came later than a row is blank in it.
                packed = b"".join([blob.ljust(8 * width, b"\0") for blob in found.values()])
                self._keys[list(found)] = np.frombuffer(packed, "<i8").reshape(-1, width)
        self._read[unread] = True
        model, item, *columns = self._keys[rows].T
        return RowKeys(model, item, dict(zip(self.names, columns, strict=True)))
