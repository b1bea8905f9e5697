"""Requested rows as a labeler gets them."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from llmeval.online.design import Design
from llmeval.online.traffic import STORED

SHOWN = ("prompt", "question", "reference", "response", "opponent_response")


@dataclass(frozen=True)
class LabelRequest:
    """A response that awaits its label. Show a rater only the `texts`, and keep `id` to answer with.

    `texts` holds whichever of prompt, question, reference and response the row has. `task` is None if the
    rows have no such column. The requests of one `step` were drawn together, one for each model.
    """

    id: int
    step: int
    task: str | None
    item: str
    model: str
    texts: dict[str, Any]


def requests_for(db: sqlite3.Connection, design: Design, rows: Sequence[int]) -> list[LabelRequest]:
    query = f"""SELECT row, step, task, item, stored.model, details FROM requests
        CROSS JOIN {STORED} stored ON stored.id = row WHERE row IN (SELECT value FROM json_each(?))"""
    found = {}
    for row, step, task, item, model, text in db.execute(query, [json.dumps(rows)]):
        details = json.loads(text)
        texts = {name: details[name] for name in SHOWN if name in details}
        found[row] = LabelRequest(row, step, task or None, item, design.arms[model], texts)
    return [found[row] for row in rows]


def in_blind_order(requests: Sequence[tuple[int, int]]) -> list[int]:
    """The rows of (step, row) pairs by step. Each step's are shuffled, so no place gives a model away."""
    return [row for _, row in sorted(requests, key=lambda it: (it[0], blake2b(repr(it).encode()).digest()))]
