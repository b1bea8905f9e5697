"""Translate between score tables and the rows of an experiment's store."""

import json
import math
import sqlite3
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.betting.frozen import pair_weights, runs_of
from llmeval.checks.sequential.evidence import label_bounds
from llmeval.errors import InputError
from llmeval.labels.join import with_labels
from llmeval.labels.rating import UNNAMED, Rating, current
from llmeval.labels.sheets import open_sheet, row_keys
from llmeval.labels.views import VIEW_COLUMNS
from llmeval.online.ratings import Entry, Kind, logs_of, numbered_logs
from llmeval.online.requests import SHOWN, LabelRequest, requests_for
from llmeval.online.sample import answered_steps
from llmeval.online.settings import Settings
from llmeval.online.snapshot import Snapshot, Steps
from llmeval.online.tables import last_id
from llmeval.online.traffic import SPLIT, STORED, Delivery, judge_names, unpack_scores, user_columns
from llmeval.online.users import eligible_rows, even_chances
from llmeval.scores.clean import check_bounds
from llmeval.scores.formats.files import open_table
from llmeval.scores.raters import adjudicated_rows
from llmeval.scores.schema import SKIPPED, judge_columns
from llmeval.scores.source import TableLike
from llmeval.scores.values import as_text

_OWN_COLUMNS = ("task", "item", "model", SPLIT, "label", "label_prob")
_IDS = ("item", "model", "task")


def _texts(column: pd.Series) -> list[str]:
    """Whole numbers read alike whether or not a blank cell has made their column a float."""
    if column.dtype.kind == "f" and (column.dropna() % 1 == 0).all() and column.abs().max() < 2**53:
        column = column.astype("Int64")
    return as_text(column).fillna("").str.strip().tolist()


def delivery_of(table: pd.DataFrame, settings: Settings) -> Delivery:
    """The rows of a table from `read_scores`, if the experiment can take them."""
    names = table.columns.tolist()
    if "item" not in names:
        raise InputError("The rows have no column 'item'. Give each request an id, or pass --item-column.")
    if "weight" in names:
        raise InputError("An experiment weighs all requests alike. Remove or rename the column 'weight'.")
    arms, models = {name: arm for arm, name in enumerate(settings.arms)}, table["model"].tolist()
    if stray := set(models) - arms.keys():
        raise InputError(
            f"The column 'model' holds {min(stray)!r}, but the experiment compares {settings.baseline!r} "
            f"with {' and '.join(map(repr, settings.candidates))}. Nothing was added. Rename or remove those "
            "rows."
        )
    judges = judge_columns(table)
    others = [name for name in names if name not in (*_OWN_COLUMNS, *judges)]
    details = None
    if others:
        options = {"force_ascii": False, "double_precision": 15, "date_format": "iso", "default_handler": str}
        details = table[others].to_json(orient="records", lines=True, **options).split("\n")[:-1]  # type: ignore[call-overload]
    return Delivery(
        item=table["item"].tolist(),
        model=np.array([arms[name] for name in models]),
        judges=judges,
        scores=np.array([table[name].to_numpy() for name in judges]).reshape(len(judges), len(table)).T,
        task=table["task"].tolist() if "task" in names else None,
        split=as_text(table[SPLIT]).fillna("").tolist() if SPLIT in names else None,
        details=details,
        users={name: _texts(table[name]) for name in user_columns(names)},
        failed=(table["status"] == "failed").tolist() if "status" in names else None,
    )


def frame_of(
    db: sqlite3.Connection, settings: Settings, where: str = "1", among: Sequence[object] = ()
) -> pd.DataFrame:
    """Stored rows without labels, indexed by id. In the condition `where`, `among` is a table of values."""
    query = f"""WITH among AS (SELECT value FROM json_each(?))
        SELECT id, task, item, model, split, scores, details FROM {STORED} WHERE {where} ORDER BY id"""
    records = db.execute(query, [json.dumps(among)]).fetchall()
    ids, task, item, model, split, scores, details = zip(*records, strict=True) if records else [()] * 7
    texts = {"task": task, "item": item, "model": [settings.arms[arm] for arm in model], SPLIT: split}
    judges = judge_names(db)
    parts = [
        pd.DataFrame(
            {name: cells for name, cells in texts.items() if any(cells) or name in ("item", "model")},
            dtype="str",
        ),
        pd.DataFrame(unpack_scores(scores, len(judges)), columns=judges),
        pd.DataFrame(json.loads(f"[{','.join(details)}]")),
    ]
    frame = pd.concat(parts, axis=1).set_axis(pd.Index(ids, int))
    return frame.loc[:, ~frame.columns.duplicated()]


def frame_of_requests(requests: Sequence[LabelRequest]) -> pd.DataFrame:
    ids = {name: [getattr(request, name) for request in requests] for name in ("task", "item", "model")}
    texts = {
        name: [request.texts.get(name) for request in requests]
        for name in SHOWN
        if any(name in request.texts for request in requests)
    }
    columns = {name: pd.array(cells, "str") for name, cells in ids.items() if name != "task" or any(cells)}
    return pd.DataFrame(columns | texts, copy=False)


def _as_requested(
    sheet: pd.DataFrame, db: sqlite3.Connection, settings: Settings
) -> list[tuple[int, float]] | None:
    """Each label's row, if these are rows as `request` gave them, with numbers for labels; else None.

    Such rows need none of the allowances for spreadsheets, which take ten times as long.
    """
    names = sheet.columns.tolist()
    if sorted(names) != sorted({"item", "model", "label", *({"task", *VIEW_COLUMNS} & set(names))}):
        return None
    if not isinstance(sheet["label"].dtype, np.dtype) or sheet["label"].dtype.kind not in "fiub":
        return None
    query = f"SELECT id, details FROM {STORED} WHERE item = ? AND model = ? AND task = ?"
    arms, (low, high) = {name: arm for arm, name in enumerate(settings.arms)}, label_bounds(settings)
    found: dict[int, float] = {}
    for cells in zip(*(sheet[name].tolist() for name in names), strict=True):
        row = dict(zip(names, cells, strict=True))
        (item, model, task), label = (row.pop(name, "") for name in _IDS), float(row.pop("label"))
        if not all(isinstance(cell, str) for cell in (item, model, task)) or not low <= label <= high:
            return None
        stored = db.execute(query, (item, arms.get(model), task)).fetchone()
        if not stored or stored[0] in found or not row.items() <= json.loads(stored[1]).items():
            return None
        found[stored[0]] = label
    return list(found.items())


def ratings_in(
    given: TableLike, db: sqlite3.Connection, settings: Settings, rater: str | None = None
) -> list[Entry]:
    """A sheet's ratings. One that is out of bounds, has no row or contradicts another refuses them all.

    Where neither the sheet nor `rater` says who rated, a file stands for its rater.
    """
    if rater or isinstance(given, pd.DataFrame):
        usual = Entry(0, None, rater=rater or UNNAMED)
    else:
        usual = Entry(0, None, rater=str(Path(str(given)).expanduser().resolve()), named=False)
    if isinstance(given, pd.DataFrame) and (plain := _as_requested(given, db, settings)) is not None:
        return [usual._replace(row=row, label=label) for row, label in plain]
    sheet = open_sheet(given)
    check_bounds(sheet, label_bounds(settings))
    frame, keyed = sheet.frame, "key" in sheet.frame.columns
    where = "id IN (SELECT row FROM requests)" if keyed else "item IN among"
    rows = frame_of(db, settings, where, [] if keyed else frame["item"].tolist()).filter(
        [*_IDS, *VIEW_COLUMNS]
    )
    known = (rows.assign(key=row_keys(rows)) if keyed else rows).filter([*_IDS, "key"])
    on = known.columns.intersection(frame.columns).tolist()
    sheet.refuse(
        ~pd.MultiIndex.from_frame(frame[on]).isin(pd.MultiIndex.from_frame(known[on])),
        "key" if keyed else "item",
        "{} matches no row, so no label was stored. Check its ids, or add the row first.",
    )
    raters = np.array(_texts(frame["rater"]) if "rater" in frame.columns else [""] * len(frame))
    entries = []
    for name in dict.fromkeys(raters.tolist()) or [""]:
        sheet.frame = frame[raters == name]
        labels = with_labels(rows.assign(label=np.nan).reset_index(drop=True), [sheet])["label"].to_numpy()
        own = usual._replace(rater=name, named=True) if name else usual
        remarks = _remarks(sheet.frame, known, on)
        for row, label in zip(rows.index.tolist(), labels.tolist(), strict=True):
            if not math.isnan(label):
                comment, final = remarks.get(row, ("", False))
                kind: Kind = "overrule" if final else "answer"
                entries.append(own._replace(row=row, label=label, kind=kind, comment=comment))
    # Of the rows that share a view, only the first is stored, so those that the sheet lists come first.
    listed = set(known.reset_index(names="row").merge(frame[on])["row"])
    return sorted(entries, key=lambda entry: entry.row not in listed)


def _remarks(lines: pd.DataFrame, rows: pd.DataFrame, on: list[str]) -> dict[int, tuple[str, bool]]:
    """By row, its line's comment and whether the line is an adjudication."""
    comments = _texts(lines["comment"]) if "comment" in lines else ""
    remarks = lines[on].assign(comment=comments, final=adjudicated_rows(lines))
    found = rows.reset_index(names="row").merge(remarks, on=on)
    return {row: (comment, final) for row, comment, final in found[["row", "comment", "final"]].to_numpy()}


def rows_in(given: TableLike, db: sqlite3.Connection, settings: Settings) -> list[int]:
    """The rows that a sheet lists, whether it is filled or not."""
    listed = open_table(given, ["key"]).frame.filter([*_IDS, "key"])
    return [entry.row for entry in ratings_in(listed.assign(label=label_bounds(settings)[0]), db, settings)]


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
    said = pd.DataFrame(ratings, columns=Rating._fields)[["criterion", "rater", "value", "comment", "final"]]
    said = said.astype({"value": float}).assign(given=[events[place][1] for place in event])
    return pd.concat([rows.filter(["task", "item", "model"]), said, rows.filter(SHOWN)], axis=1)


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
