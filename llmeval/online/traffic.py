"""Store rows as they arrive, each once, and read them back in blocks."""

import json
import logging
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.errors import InputError
from llmeval.online.assignment import check_assignment
from llmeval.online.store import last_id
from llmeval.text import counted

SPLIT = "candidate_share"
_NAN = np.array(np.nan, "<f8").tobytes()
# Other columns, such as the time of an export, may differ between two deliveries of a row.
_COMPARED = ("prompt", "question", "question_hash", "response")
_SHORTEST_GROUP = 5  # A shorter run of one model at either end of a delivery may well be chance.

notes = logging.getLogger("llmeval")


@dataclass(frozen=True)
class Delivery:
    """Rows in order of arrival. `model` is 0 for the baseline and 1 for the candidate."""

    item: Sequence[str]
    model: Ints
    judges: Sequence[str]
    scores: Floats
    task: Sequence[str] | None = None
    split: Sequence[str] | None = None
    details: Sequence[str] | None = None  # The other columns, as JSON objects.


def judge_names(db: sqlite3.Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM judges ORDER BY id")]


def unpack_scores(blobs: Sequence[bytes], n_judges: int) -> Floats:
    """A judge that came later than a row has no score for it."""
    packed = b"".join([blob + _NAN * (n_judges - len(blob) // 8) for blob in blobs])
    return np.frombuffer(packed, "<f8").reshape(len(blobs), n_judges)


def _arrival_order(rows: Delivery) -> Ints:
    """Split traffic that was sorted by model is put back together evenly, within each declared split."""
    order = np.arange(len(rows.model))
    splits = np.unique(rows.split, return_inverse=True)[1] if rows.split is not None else np.zeros_like(order)
    for positions in np.split(np.argsort(splits, kind="stable"), np.bincount(splits).cumsum()[:-1]):
        changes = np.flatnonzero(np.diff(rows.model[positions])) + 1
        if len(changes) == 1 and _SHORTEST_GROUP <= changes[0] <= len(positions) - _SHORTEST_GROUP:
            progress = [(np.arange(size) + 0.5) / size for size in (changes[0], len(positions) - changes[0])]
            order[positions] = positions[np.argsort(np.concatenate(progress), kind="stable")]
    if (np.diff(order) < 0).any():
        notes.info("The rows are grouped by model, so they count as one period with a steady split.")
    return order


def _refuse_conflicts(
    db: sqlite3.Connection, records: list[tuple[str, int, str, str, bytes, str]], models: Sequence[str]
) -> None:
    judges, late = judge_names(db), 0
    for item, model, task, split, scores, details in records:
        stored = db.execute(
            "SELECT split, scores, details FROM rows WHERE item = ? AND model = ? AND task = ?",
            (item, model, task),
        ).fetchone()
        if stored == (split, scores, details):
            continue
        # Scores that went through a text file may have lost their last digits.
        both = unpack_scores([stored[1], scores], len(judges))
        same = np.isclose(both[0], both[1], rtol=1e-9, atol=0) | np.isnan(both).any(axis=0)
        late += bool((np.isnan(both[0]) & ~np.isnan(both[1])).any())
        old, new = json.loads(stored[2]), json.loads(details)
        if len({old.get("sample"), new.get("sample")} - {None}) > 1:
            raise InputError(
                f"Item {item!r} has several samples of model {models[model]!r}, and an experiment takes one "
                "response from each, so nothing was added. Keep one, or give each an item id of its own."
            )
        columns = [name for name, agrees in zip(judges, same, strict=True) if not agrees]
        columns += [SPLIT] * (stored[0] != split)
        columns += [name for name in _COMPARED if len({old.get(name), new.get(name)} - {None}) > 1]
        if columns:
            raise InputError(
                f"Item {item!r} of model {models[model]!r} conflicts in {columns[0]!r} with the row already "
                "stored, so nothing was added. Remove that row, or give each request an item id of its own."
            )
    if late:
        notes.warning(
            f"Passed over the new scores of {counted(late, 'row')} already stored without them. A row keeps "
            "the scores that it first came with, so add rows once they are judged."
        )


def insert(db: sqlite3.Connection, rows: Delivery, models: Sequence[str], paired: bool) -> int:
    """Store the rows that are new, and count them."""
    scored = np.flatnonzero(~np.isnan(rows.scores).all(axis=0)).tolist()
    names = [rows.judges[column] for column in scored]
    db.executemany("INSERT OR IGNORE INTO judges (name) VALUES (?)", [(name,) for name in names])
    judges = judge_names(db)
    scores = np.full((len(rows.model), len(judges)), np.nan, "<f8")
    scores[:, [judges.index(name) for name in names]] = rows.scores[:, scored]
    blobs = scores.view(f"V{8 * len(judges)}").ravel().tolist() if judges else repeat(b"")
    columns = (rows.task or repeat(""), rows.split or repeat(""), blobs, rows.details or repeat("{}"))
    records = list(zip(rows.item, rows.model.tolist(), *columns, strict=False))
    if not paired:
        records = [records[position] for position in _arrival_order(rows).tolist()]
    before = last_id(db, "rows")
    db.executemany("INSERT OR IGNORE INTO rows VALUES (NULL, ?, ?, ?, ?, ?, ?)", records)
    n_new = last_id(db, "rows") - before
    if n_new < len(records):
        _refuse_conflicts(db, records, models)
    if paired:
        _pair_up(db, before)
    elif n_new:
        query = "SELECT model, task, split, scores FROM rows WHERE id > ? ORDER BY id"
        model, task, split, stored = zip(*db.execute(query, [before]), strict=True)
        by_judge = dict(zip(judges, unpack_scores(stored, len(judges)).T, strict=True))
        check_assignment(np.array(model), np.array(task), np.array(split), by_judge)
    return n_new


def _pair_up(db: sqlite3.Connection, after: int) -> None:
    """A pair arrives when its second row does."""
    db.execute(
        """INSERT INTO pairs
        SELECT NULL, iif(new.model, old.id, new.id), iif(new.model, new.id, old.id)
        FROM rows new CROSS JOIN rows old
        ON old.item = new.item AND old.model = 1 - new.model AND old.task = new.task
        WHERE new.id > ? AND old.id < new.id ORDER BY new.id""",
        [after],
    )


def copy_rows(source: sqlite3.Connection, target: sqlite3.Connection, up_to: int, paired: bool) -> None:
    before = last_id(target, "rows")
    rows = source.execute(
        "SELECT * FROM rows WHERE id > ? AND id <= ? ORDER BY id", (before, up_to)
    ).fetchall()
    target.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    judges = source.execute("SELECT * FROM judges WHERE id <= ?", [len(rows[-1][5]) // 8])
    target.executemany("INSERT OR IGNORE INTO judges VALUES (?, ?)", judges)
    if paired:
        _pair_up(target, before)


def arrivals(db: sqlite3.Connection, paired: bool, start: int, stop: int) -> tuple[Ints, Ints, Ints, Floats]:
    """The id, model, split and scores of the rows from `start` to `stop`, as blocks take them."""
    if paired:
        query = """SELECT rows.id, model, '', scores
            FROM pairs CROSS JOIN rows ON rows.id IN (baseline, candidate)
            WHERE pairs.id > ? / 2 AND pairs.id <= ? / 2 ORDER BY pairs.id, model"""
    else:
        query = "SELECT id, model, split, scores FROM rows WHERE id > ? AND id <= ? ORDER BY id"
    ids, model, split, blobs = zip(*db.execute(query, (start, stop)), strict=True)
    splits = np.unique(split, return_inverse=True)[1]
    return np.array(ids), np.array(model), splits, unpack_scores(blobs, last_id(db, "judges"))
