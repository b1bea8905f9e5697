"""Take score tables and filled sheets into an experiment's store."""

import json
import logging
import math
import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from llmeval.checks.sequential.evidence import label_bounds
from llmeval.errors import InputError
from llmeval.labels.join import with_labels
from llmeval.labels.rating import UNNAMED
from llmeval.labels.sheets import Sheet, open_sheet, row_keys
from llmeval.labels.views import VIEW_COLUMNS
from llmeval.online.frames import frame_of
from llmeval.online.ledger import Ledger
from llmeval.online.ratings import Entry, Fate, Kind
from llmeval.online.settings import Settings
from llmeval.online.traffic import SPLIT, STORED, Delivery, user_columns
from llmeval.read import read_with
from llmeval.scores.clean import check_bounds
from llmeval.scores.columns import Layout
from llmeval.scores.formats.files import open_table
from llmeval.scores.inputs import distinct_inputs
from llmeval.scores.raters import adjudicated_rows
from llmeval.scores.schema import folded, judge_columns
from llmeval.scores.source import TableLike, Tables
from llmeval.scores.values import as_text
from llmeval.text import counted

_OWN_COLUMNS = ("task", "item", "model", SPLIT, "label", "label_prob")
_IDS = ("item", "model", "task")

notes = logging.getLogger("llmeval")


def _read_traffic(rows: Tables, settings: Settings, layout: Layout, sheets: Sequence[Sheet]) -> pd.DataFrame:
    """The rows as a score table, with the experiment's column names wherever `layout` gives none."""
    columns = dict(settings.columns)
    if isinstance(rows, pd.DataFrame):
        names = set(map(folded, rows.columns))
        if "metric" in rows.attrs:  # It has been read, so the columns that it has were chosen already.
            columns = {role: name for role, name in columns.items() if role not in names}
        if folded(columns.get("label", "label")) not in names:
            columns.pop("label", None)
            if not {"judge", "label"} & names:
                rows = rows.assign(label=math.nan)  # Rows need no judge either.
    unlabeled = [columns["label"]] if "label" in columns else []  # Traffic need not have labels.
    layout = replace(layout.with_declared(columns), expect_labels=False, rated=unlabeled)
    return read_with([rows], layout, sheets, label_bounds(settings))


def add_table(ledger: Ledger, rows: Tables, labels: Path | None = None, **options: Any) -> int:
    """Store a score table's rows, and count the new ones. Its labels are kept aside.

    `labels` and the `options` are those of `read_scores`.
    """
    if isinstance(rows, pd.DataFrame) and not len(rows):
        return 0
    layout = Layout.from_options(**options)
    sheets = [open_sheet(sheet, layout.mapped) for sheet in distinct_inputs([labels])] if labels else []
    table = _read_traffic(rows, ledger.settings, layout, sheets)
    delivery = delivery_of(table, ledger.settings)
    with ledger.store.writing() as db:
        n_new = ledger.add(delivery)
        if table["label"].count():
            labeled = table[table["label"].notna()].filter(["task", "item", "model", "label"])
            fates = ledger.label(ratings_in(labeled, db, ledger.settings), answering=False)
            _explain(Counter({"unrequested": fates["unrequested"]}))
    return n_new


def add_labels(ledger: Ledger, sheets: Tables, rater: str | None, final: bool, revert: bool) -> int:
    """Store the sheets' labels, and count those that were new or changed."""
    with ledger.store.writing() as db:
        inputs = distinct_inputs([sheets])
        given = [entry for sheet in inputs for entry in ratings_in(sheet, db, ledger.settings, rater)]
        if final:
            given = [entry._replace(kind="overrule") for entry in given]
        fates = ledger.label(given, revert=revert)
    _explain(fates)
    return fates.total() - fates["repeat"] - fates["outdated"]


def write_off_sheets(ledger: Ledger, sheets: Tables) -> int:
    """Write off the rows that the sheets list, and count those that went."""
    with ledger.store.writing() as db:
        lost = [row for sheet in distinct_inputs([sheets]) for row in rows_in(sheet, db, ledger.settings)]
        return ledger.write_off(lost)


def _explain(fates: Counter[Fate]) -> None:
    """Warn of the labels that did something other than answer a request."""
    if fates["unrequested"]:
        notes.warning(
            f"Kept {counted(fates['unrequested'], 'unrequested label')}. A label counts only when it is "
            "given to `label` after `request` drew its row, and before that is written off."
        )
    if fates["second"]:
        notes.warning(
            f"Took {counted(fates['second'], 'label')} as another rater's, so those rows get the mean. "
            "If they are corrections, label again with --correct."
        )
    if corrected := fates["correction"] + fates["overrule"]:
        notes.warning(f"Corrected {counted(corrected, 'label')}, and recomputed the evidence.")
    if fates["after final"]:
        notes.warning(
            f"Kept {counted(fates['after final'], 'label')} of responses whose label is final. "
            "To change that label, label again with --correct."
        )
    if fates["outdated"]:
        notes.warning(
            f"Passed over {counted(fates['outdated'], 'label')} that a correction had replaced. "
            "To change back, label again with --revert."
        )


def _texts(column: pd.Series) -> list[str]:
    """The cells as text, "" where blank. A whole number reads alike in a column of floats."""
    if column.dtype.kind == "f" and (column.dropna() % 1 == 0).all() and column.abs().max() < 2**53:
        column = column.astype("Int64")
    return as_text(column).fillna("").str.strip().tolist()


def _json_objects(table: pd.DataFrame) -> list[str]:
    """Each row as a JSON object."""
    options: dict[str, Any] = {"force_ascii": False, "double_precision": 15, "date_format": "iso"}
    write = cast(
        "Callable[..., str]", partial(table.to_json, orient="records", default_handler=str, **options)
    )
    # pandas takes longer to find the rows' ends than to write them. They are plain unless a cell mimics one.
    objects = write()[1:-1].replace('},{"', '}\n{"').split("\n")
    return objects if len(objects) == len(table) else write(lines=True).split("\n")[:-1]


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
    return Delivery(
        item=table["item"].tolist(),
        model=np.array([arms[name] for name in models]),
        judges=judges,
        scores=np.array([table[name].to_numpy() for name in judges]).reshape(len(judges), len(table)).T,
        task=table["task"].tolist() if "task" in names else None,
        split=as_text(table[SPLIT]).fillna("").tolist() if SPLIT in names else None,
        details=_json_objects(table[others]) if others else None,
        columns=others,
        users={name: _texts(table[name]) for name in user_columns(names)},
        failed=(table["status"] == "failed").tolist() if "status" in names else None,
    )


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
