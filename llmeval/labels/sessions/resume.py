"""Take up a stored session, to go on with it or to read its labels."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.labels.sessions.record import SessionRecord, SessionStore
from llmeval.labels.sessions.session import Session
from llmeval.labels.sessions.shuffled import ShuffledSession
from llmeval.labels.sessions.stopping import HeadToHeadSession, StoppingSession
from llmeval.labels.views import Views, row_hashes, views_of
from llmeval.scores.values import numbers_in

notes = logging.getLogger("llmeval")


def session_of(table: pd.DataFrame, views: Views, record: SessionRecord, store: SessionStore) -> Session:
    if (goal := record.settings.goal) is None:
        return ShuffledSession(table, views, record, store)
    both_sides = "opponent" in table and len(record.settings.models) == 2 and table["opponent"].notna().any()
    return (HeadToHeadSession if both_sides else StoppingSession)(table, views, record, store, goal)


def refitted(record: SessionRecord, table: pd.DataFrame) -> tuple[SessionRecord, Views] | None:
    """The record with its rows in the table's order, and their views; None if the draws no longer fit.

    They fit while the table has the same rows with the same texts, and select has drawn nothing since.
    """
    if len(table) != len(record.rows) or (record.settings.show == "answer" and "answer" not in table):
        return None
    ids, views, rows = row_hashes(table), views_of(table, record.settings.show), record.rows.copy()
    rows[np.argsort(ids, kind="stable")] = record.rows[np.argsort(record.rows["row"], kind="stable")]
    now = {"row": ids, "view": views.hashes, "round": np.nan_to_num(numbers_in(table, "draw_round"))}
    fits = all(np.array_equal(rows[name], values) for name, values in now.items())
    return (replace(record, rows=rows), views) if fits else None


def last_session(table: pd.DataFrame, paths: Sequence[Path], label: str) -> Session | None:
    """What the labeling page drew for this column of a cleaned table, if that still counts."""
    for path in paths:
        store = SessionStore(path)
        if (record := store.last(label)) is None:
            continue
        if found := refitted(record, table):
            return session_of(table, found[1], found[0], store)
        # Rows that select drew get their labels through `join`, with or without a session.
        later_round = (numbers_in(table, "draw_round") > 0).sum() > (record.rows["round"] > 0).sum()
        if record.settings.selected:
            continue
        if later_round:
            notes.info("The labeling page's labels count only on the rows that select has drawn since.")
        else:
            notes.warning(
                "The labeling page drew from other rows or responses than these, so its labels in "
                f"{store.path} do not count here. Read the same files as then, or run llmeval label again, "
                "which asks only for new views."
            )
    return None
