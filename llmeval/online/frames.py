"""An experiment's rows, requests and ratings as DataFrames."""

import json
import sqlite3
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from llmeval.betting.frozen import pair_weights, runs_of
from llmeval.labels.rating import Rating, current
from llmeval.online.ratings import logs_of, numbered_logs
from llmeval.online.requests import SHOWN, LabelRequest, requests_for
from llmeval.online.sample import answered_steps
from llmeval.online.settings import Settings
from llmeval.online.snapshot import Snapshot, Steps
from llmeval.online.tables import last_id
from llmeval.online.traffic import SPLIT, STORED, judge_names, unpack_scores, user_columns
from llmeval.online.users import eligible_rows, even_chances
from llmeval.scores.exported import with_settings
from llmeval.scores.schema import SKIPPED
from llmeval.scores.values import as_text

_PIECE_CHARACTERS = 2**24


def frame_of(
    db: sqlite3.Connection, settings: Settings, where: str = "1", among: Sequence[object] = ()
) -> pd.DataFrame:
    """Stored rows without labels, indexed by id. In the condition `where`, `among` is a table of values."""
    query = (
        f"WITH among AS (SELECT value FROM json_each(?)) SELECT {{}} FROM {STORED} WHERE {where} ORDER BY id"
    )
    records = db.execute(query.format("id, task, item, model, split, scores"), [json.dumps(among)]).fetchall()
    details = _frame_of_details(text for (text,) in db.execute(query.format("details"), [json.dumps(among)]))
    ids, task, item, model, split, scores = zip(*records, strict=True) if records else [()] * 6
    texts = {"task": task, "item": item, "model": [settings.arms[arm] for arm in model], SPLIT: split}
    judges = judge_names(db)
    parts = [
        pd.DataFrame(
            {name: cells for name, cells in texts.items() if any(cells) or name in ("item", "model")},
            dtype="str",
        ),
        pd.DataFrame(unpack_scores(scores, len(judges)), columns=judges),
        details,
    ]
    frame = pd.concat(parts, axis=1).set_axis(pd.Index(ids, int))
    return frame.loc[:, ~frame.columns.duplicated()]


def _frame_of_details(objects: Iterable[str]) -> pd.DataFrame:
    """A row for each JSON object. They are read in pieces, since transcripts take much memory as objects."""
    pieces, batch, size = [], [], 0
    for text in objects:
        batch.append(text)
        if (size := size + len(text)) > _PIECE_CHARACTERS:
            pieces.append(pd.DataFrame(json.loads(f"[{','.join(batch)}]")))
            batch, size = [], 0
    last = pd.DataFrame(json.loads(f"[{','.join(batch)}]"))
    if not pieces:
        return last
    pieces.append(last)
    names = list(dict.fromkeys(name for piece in pieces for name in piece.columns))
    # A column that is blank in one piece would lose its type in all.
    return pd.concat([piece.dropna(axis=1, how="all") for piece in pieces], ignore_index=True).reindex(
        columns=names
    )


def frame_of_requests(requests: Sequence[LabelRequest]) -> pd.DataFrame:
    ids = {name: [getattr(request, name) for request in requests] for name in ("task", "item", "model")}
    texts = {
        name: [request.texts.get(name) for request in requests]
        for name in SHOWN
        if any(name in request.texts for request in requests)
    }
    columns = {name: pd.array(cells, "str") for name, cells in ids.items() if name != "task" or any(cells)}
    return pd.DataFrame(columns | texts, copy=False)


def score_table(now: Snapshot) -> pd.DataFrame:
    """Every row, indexed by id, with the labels that count and its chance of being drawn."""
    db, steps = now.db, now.steps
    table, chance = frame_of(db, now.settings), np.zeros(last_id(db, "rows") + 1)
    requested = db.execute("SELECT row, label FROM requests")
    table["label"] = pd.Series(dict(requested), dtype=float).reindex(table.index)
    if now.draws_users:
        for model, rows in enumerate(eligible_rows(now, range(len(now.settings.arms)))):
            chance[rows + 1] = even_chances(
                now.columns.user[rows], int(np.isin(steps.rows[:, model], rows + 1).sum())
            )
    for rows, chances in db.execute("SELECT rows, chances FROM blocks"):
        chance[np.frombuffer(rows, "<i8")] = np.frombuffer(chances, "<f8")
    table["label_prob"] = chance[1:]
    for name in user_columns(table.columns):  # An empty name is no user, in a table as in an experiment.
        table[name] = table[name].mask(as_text(table[name]).str.strip() == "")
    if unrequested := dict(
        db.execute("SELECT row, label FROM labels WHERE kind = 'unrequested' ORDER BY id")
    ):
        table["unrequested_label"] = pd.Series(unrequested)
    if comments := _comments(db):
        table["label_comment"] = pd.Series(comments)
    return table


def _comments(db: sqlite3.Connection) -> dict[int, str]:
    """By row, the comments on its view, one to a line. Those that were undone are left out."""
    query = "SELECT row, view FROM requests WHERE view IN (SELECT view FROM labels WHERE comment != '')"
    view_of = dict(db.execute(query))
    texts = {
        view: "\n".join(dict.fromkeys(entry.comment for entry in log if entry.comment))
        for view, log in logs_of(db, view_of.values()).items()
    }
    aside = db.execute("SELECT row, comment FROM labels WHERE kind = 'unrequested' AND comment != ''")
    return dict(aside) | {row: texts[view] for row, view in view_of.items() if texts.get(view)}


def frame_of_ratings(db: sqlite3.Connection, settings: Settings) -> pd.DataFrame:
    """Each rater's last word on each view, oldest first, with the row on which they saw it."""
    views = [view for (view,) in db.execute("SELECT DISTINCT view FROM labels WHERE view NOTNULL")]
    logged: dict[Rating, int] = {}
    for view, log in numbered_logs(db, views).items():
        # The log's order stands in for the time, which is known only to the second.
        logged |= {entry.as_rating(view)._replace(given=number): entry.row for number, entry in log.items()}
    ratings = current(logged)
    events = db.execute("SELECT labels, time FROM events ORDER BY id").fetchall()
    event = np.searchsorted([n_labels for n_labels, _ in events], [rating.given for rating in ratings])
    rows = frame_of_requests(requests_for(db, settings, [logged[rating] for rating in ratings]))
    said = pd.DataFrame(ratings, columns=Rating._fields)[["criterion", "rater", "value", "final", "comment"]]
    said = said.astype({"value": float}).assign(
        time=[events[place][1].replace("+00:00", "Z") for place in event]
    )
    return pd.concat([rows.filter(["task", "item", "model"]), said, rows.filter(SHOWN)], axis=1)


def stating(settings: Settings, table: pd.DataFrame, by_user: bool) -> pd.DataFrame:
    """The table with the settings that an analysis of it needs, where they are not the defaults.

    If it is weighted `by_user`, its mean is over units.
    """
    facts: dict[str, object] = {}
    if not settings.higher_is_better:
        facts["lower_is_better"] = True
    if settings.bounds:
        facts["bounds"] = [float(end) for end in settings.bounds]
    design: dict[str, object] = {} if settings.failures == "unknown" else {"failures": settings.failures}
    if by_user:
        design |= {"mean_over": "units", "weighted_by_user": True}
    return with_settings(table, {"criteria": facts and {"label": facts}, "design": design})


def sampled_rows(now: Snapshot, table: pd.DataFrame) -> pd.DataFrame:
    """The rows of `score_table` for which the `answered_steps` speak. Their missing labels are marked."""
    steps = answered_steps(now)
    if not len(steps):
        return table.iloc[:0]
    if steps.waiting.any():
        table = table.assign(**{SKIPPED: table.index.isin(steps.rows[steps.waiting])})
    return (_weighted_by_user if now.draws_users else _weighted_by_block)(now, steps, table).sort_index()


def _weighted_by_user(now: Snapshot, steps: Steps, table: pd.DataFrame) -> pd.DataFrame:
    parts = []
    for model, rows in enumerate(eligible_rows(now, range(len(now.settings.arms)))):
        user, drawn = now.columns.user[rows], np.isin(rows + 1, steps.rows[:, model])
        own = table.iloc[rows].assign(label_prob=even_chances(user, drawn.sum()))
        parts.append(own.assign(label=own["label"].where(drawn), weight=1 / np.bincount(user)[user]))
    return pd.concat(parts)


def _weighted_by_block(now: Snapshot, steps: Steps, table: pd.DataFrame) -> pd.DataFrame:
    settings, (rows, chances) = now.settings, now.blocks(steps.block)
    kept = table.iloc[rows]
    if not settings.paired:
        size, served = settings.block_length, kept["model"].map(settings.arms.index).to_numpy()
        split = kept[SPLIT].factorize()[0] if SPLIT in kept.columns else np.zeros(len(kept), int)
        run = runs_of(split, size, len(settings.arms))
        weight = np.sum([pair_weights(run, served, arm) for arm in range(1, len(settings.arms))], axis=0)
        # As in the test, every block weighs the same.
        kept = kept.assign(weight=size * weight / weight.reshape(-1, size).sum(axis=1).repeat(size))
    return kept[chances > 0]
