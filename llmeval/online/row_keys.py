"""Hashes of the cells that may tie rows together, such as a tenant's id or a prompt.

They are stored as rows arrive, so that choosing the unit reads no text. Each record holds a batch of
consecutive rows, since a record for each row would nearly double the cost of adding it.
"""

import json
import sqlite3
import unicodedata
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from llmeval.arrays import Ints
from llmeval.rows import unit_columns
from llmeval.scores.schema import QUESTION_COLUMNS, QUESTION_IDS, folded

BLANK = 0
_BATCH = 64  # Rows in one record. This is part of the format.
_ROWS_AT_ONCE = 200_000  # Bounds the memory that rows take as Python objects.


class RowKeys(NamedTuple):
    """By row: its model, its item's hash, and its hash in each column. Rows with no such cell are all 0."""

    model: Ints
    item: Ints
    columns: dict[str, Ints]


def key_columns(db: sqlite3.Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM key_columns ORDER BY id")]


def _hashes(texts: Sequence[str]) -> Ints:
    """A positive hash of each text, and BLANK for an empty one."""
    digests = np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts)), np.uint64, len(texts))
    return np.where(digests == xxh3_64_intdigest(b""), BLANK, (digests >> 1 | 1).astype(np.int64))


def _text(cell: Any) -> str:
    """The cell as text. A blank cell makes a column of whole numbers a float, which must change no key."""
    return "" if cell is None else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _keys(name: str, cells: Sequence[Any], tasks: Sequence[str]) -> Ints:
    """The hashes of a column's cells. Cells that a score table takes for equal get the same one."""
    texts = list(map(str if set(map(type, cells)) <= {str, int} else _text, cells))
    if folded(name) == "question":
        return _hashes(["".join(unicodedata.normalize("NFC", text).split()) for text in texts])
    if folded(name) in QUESTION_COLUMNS:
        return _hashes(texts)
    ids = list(map(str.strip, texts))
    return _within_tasks(ids, tasks) if folded(name) in QUESTION_IDS else _hashes(ids)


def _within_tasks(ids: Sequence[str], tasks: Sequence[str]) -> Ints:
    """The hashes of ids that each task may count from 1."""
    if any(tasks):
        ids = [id and f"{task}\n{id}" for task, id in zip(tasks, ids, strict=True)]
    return _hashes(ids)


def store_keys(
    db: sqlite3.Connection, rows_before: int, retries_before: int, columns: Iterable[str] | None = None
) -> None:
    """Store the keys of the rows and retries that came after these lengths. A retry's replace its row's.

    Their `columns` are looked up unless they are given.
    """
    new_rows = "SELECT id, model, task, item, details FROM rows WHERE id > :rows"
    new_retries = """SELECT row AS id, model, task, item, retries.details FROM retries
        JOIN rows ON rows.id = row WHERE retries.id > :retries"""
    after = {"rows": rows_before, "retries": retries_before}
    if columns is None:
        query = f"SELECT DISTINCT key FROM ({new_rows} UNION ALL {new_retries}), json_each(details)"
        columns = [name for (name,) in db.execute(query, after)]
    names = key_columns(db)
    for name in columns:
        if name not in names and (folded(name) == "cluster" or unit_columns([name])):
            db.execute("INSERT INTO key_columns (name) VALUES (?)", [name])
            names.append(name)
    if not names:
        return
    paths = {f"path{place}": f'$."{name}"' for place, name in enumerate(names)}
    fields = ", ".join(f"json_extract(details, :{path})" for path in paths)
    for source in (new_rows, new_retries):
        cursor = db.execute(f"SELECT id, model, task, item, {fields} FROM ({source})", after | paths)
        while records := cursor.fetchmany(_ROWS_AT_ONCE):
            ids, models, tasks, items, *cells = (
                list(map(itemgetter(place), records)) for place in range(len(records[0]))
            )
            keys = (_keys(name, column, tasks) for name, column in zip(names, cells, strict=True))
            _write(db, np.array(ids) - 1, np.column_stack([models, _within_tasks(items, tasks), *keys]))


def _read(db: sqlite3.Connection, batches: Ints, width: int) -> Ints:
    """The keys of these batches, given in order, by batch and row. A column that came later is blank."""
    keys = np.zeros((len(batches), _BATCH, width), "<i8")
    query = "SELECT batch, keys FROM row_keys WHERE batch IN (SELECT value FROM json_each(?))"
    place = {batch: number for number, batch in enumerate(batches.tolist())}
    for batch, blob in db.execute(query, [json.dumps(list(place))]):
        stored = np.frombuffer(blob, "<i8").reshape(_BATCH, -1)
        keys[place[batch], :, : stored.shape[1]] = stored
    return keys


def _write(db: sqlite3.Connection, rows: Ints, keys: Ints) -> None:
    batches, place = np.unique(rows // _BATCH, return_inverse=True)
    stored = _read(db, batches, keys.shape[1])
    stored[place, rows % _BATCH] = keys
    records = zip(batches.tolist(), (batch.tobytes() for batch in stored), strict=True)
    db.executemany("REPLACE INTO row_keys VALUES (?, ?)", records)


class KeyCache:
    """Reads each row's keys once, when they are first wanted. Rows are given by position: the id minus 1."""

    def __init__(self, names: list[str], n_retries: int) -> None:
        self.names, self.n_retries = names, n_retries
        self.results: dict[object, Any] = {}  # What was worked out from these keys.
        self._keys, self._read = np.zeros((0, 2 + len(names)), np.int64), np.zeros(0, bool)

    def of(self, db: sqlite3.Connection, rows: Ints) -> RowKeys:
        if (more := rows.max(initial=-1) + 1 - len(self._read)) > 0:
            self._keys, self._read = np.pad(self._keys, ((0, more), (0, 0))), np.pad(self._read, (0, more))
        if len(unread := rows[~self._read[rows]]):
            batches, place = np.unique(unread // _BATCH, return_inverse=True)
            self._keys[unread] = _read(db, batches, self._keys.shape[1])[place, unread % _BATCH]
            self._read[unread] = True
        model, item, *columns = np.ascontiguousarray(self._keys.take(rows, axis=0).T)
        return RowKeys(model, item, dict(zip(self.names, columns, strict=True)))
