"""Requested rows as a labeler gets them, and the views by which their ratings are kept."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from llmeval.online.settings import Settings
from llmeval.online.traffic import STORED
from llmeval.scores.transcripts import ATTACHED, attached_columns

SHOWN = ("prompt", "question", "reference", "response", "opponent_response", *ATTACHED)


@dataclass(frozen=True)
class LabelRequest:
    """A response that awaits its label. Show a rater only the `texts`, and keep `id` to answer with.

    `texts` holds whichever of prompt, question, reference, response, messages and context the row has.
    `task` is None if the rows have no such column. The requests of one `step` were drawn together, one for
    each model.
    """

    id: int
    step: int
    task: str | None
    item: str
    model: str
    texts: dict[str, Any]


def requests_for(db: sqlite3.Connection, settings: Settings, rows: Sequence[int]) -> list[LabelRequest]:
    query = f"""SELECT row, step, task, item, stored.model, details FROM requests
        CROSS JOIN {STORED} stored ON stored.id = row WHERE row IN (SELECT value FROM json_each(?))"""
    found = {}
    for row, step, task, item, model, text in db.execute(query, [json.dumps(rows)]):
        details = json.loads(text)
        texts = {name: details[name] for name in SHOWN if name in details}
        found[row] = LabelRequest(row, step, task or None, item, settings.arms[model], texts)
    return [found[row] for row in rows]


def in_blind_order(requests: Sequence[tuple[int, int]]) -> list[int]:
    """The rows of (step, row) pairs by step. Each step's are shuffled, so no place gives a model away."""
    keyed = [(step, blake2b(repr((step, row)).encode()).digest(), row) for step, row in requests]
    return [row for *_, row in sorted(keyed)]


def views_of_rows(db: sqlite3.Connection, rows: Sequence[int], saw_attached: bool = True) -> dict[int, int]:
    """Each row's view, as the signed hash of its texts. A row without a response has its own id instead.

    So has one with a transcript or a context, unless its raters `saw_attached` texts.
    """
    query = f"""SELECT id, task, item, details FROM {STORED}
        WHERE id IN (SELECT value FROM json_each(?)) AND NOT failed AND instr(details, '"response"')"""
    views, records = {row: row for row in rows}, db.execute(query, [json.dumps(rows)]).fetchall()
    if not records:
        return views
    import pandas as pd

    from llmeval.labels.views import views_of

    cells = [json.loads(details) | {"task": task or None, "item": item} for _, task, item, details in records]
    found = views_of(pd.DataFrame(cells, dtype=object).filter([*SHOWN, "task", "item", "question_hash"]))
    hashes = found.hashes.view(np.int64).tolist()
    for (row, *_), own, view, seen in zip(records, cells, hashes, found.seen, strict=True):
        if seen and (saw_attached or not attached_columns(own)):
            views[row] = view
    return views


def give_views(db: sqlite3.Connection, first_step: int, reuses: bool) -> None:
    """Record the views of the requests from this step on, and which of the steps repeat an earlier view.

    Before format 3 every drawn row was rated on its own. So unless the draw `reuses` ratings, a row that
    repeats a view is a view of its own, and keeps the label that it was given. Raters were then shown no
    transcript or context either, so their label of a row that has one must answer no later draw.
    """
    query = """SELECT row, rows.failed FROM requests JOIN rows ON rows.id = row
        WHERE step >= ? ORDER BY requests.id"""
    once_failed = dict(db.execute(query, [first_step]))
    views = views_of_rows(db, list(once_failed), saw_attached=reuses)
    if not reuses:
        taken = {view for (view,) in db.execute("SELECT view FROM requests")}
        for row, view in views.items():
            views[row] = row if view in taken or once_failed[row] else view
            taken.add(views[row])
    db.executemany("UPDATE requests SET view = ? WHERE row = ?", [(view, row) for row, view in views.items()])
    db.execute(
        """UPDATE steps SET fresh = 0 WHERE id >= ? AND EXISTS (SELECT 1 FROM requests own
        JOIN requests earlier ON earlier.view = own.view
        WHERE own.step = steps.id AND earlier.step < own.step)""",
        [first_step],
    )


def give_views_to_retries(db: sqlite3.Connection, after: int) -> set[int]:
    """Record the views of drawn rows whose response came in a retry `after` this one. Returns their steps."""
    query = """SELECT row, step FROM retries JOIN requests USING (row) JOIN steps ON steps.id = step
        JOIN draws ON draws.id = draw WHERE retries.id > ? AND reuses"""
    steps = dict(db.execute(query, [after]))
    views = views_of_rows(db, list(steps))
    db.executemany("UPDATE requests SET view = ? WHERE row = ?", [(view, row) for row, view in views.items()])
    return set(steps.values())
