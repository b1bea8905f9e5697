"""Translate between score tables and the rows of an experiment's store."""

import json
import sqlite3
from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmeval.analysis.sequential.evidence import label_bounds
from llmeval.betting.live import runs_of
from llmeval.errors import InputError
from llmeval.labeling.join import joined_labels
from llmeval.labeling.sheets import Sheet, row_keys
from llmeval.labeling.views import VIEW_COLUMNS
from llmeval.online.ledger import Design, Ledger
from llmeval.online.store import last_id
from llmeval.online.traffic import SPLIT, Delivery, arrivals, judge_names, unpack_scores
from llmeval.sampling.periods import balancing_weights
from llmeval.scores.clean import check_bounds
from llmeval.scores.schema import judge_columns
from llmeval.scores.values import as_text

_OWN_COLUMNS = ("task", "item", "model", SPLIT, "label", "label_prob")
# Of n labels, sqrt(n) times this may be out: at worst they move a mean by about its standard error.
_MISSING_ALLOWED = 0.2


def _refuse_unusable(table: pd.DataFrame, db: sqlite3.Connection, design: Design) -> None:
    if "item" not in table.columns:
        raise InputError("The rows have no column 'item'. Give each request an id, or pass --item-column.")
    if "weight" in table.columns:
        raise InputError("An experiment weighs all requests alike. Remove or rename the column 'weight'.")
    if "cluster" in table.columns and not design.paired:
        raise InputError(
            "Split traffic must be assigned request by request, and the column 'cluster' suggests that it "
            "was not. Add one row for each cluster, or remove the column if requests were assigned singly."
        )
    if len(others := table["model"][~table["model"].isin(design.models)]):
        raise InputError(
            f"The column 'model' holds {others.iloc[0]!r}, but the experiment compares {design.baseline!r} "
            f"with {design.candidate!r}. Nothing was added. Rename or remove those rows."
        )
    first = db.execute("SELECT task != '' FROM rows WHERE id = 1").fetchone()
    if first and first[0] != ("task" in table.columns):
        had, remedy = ("a", "Add it") if first[0] else ("no", "Remove it")
        raise InputError(f"Earlier rows had {had} column 'task', which is part of a row's id. {remedy} here.")


def delivery_of(table: pd.DataFrame, db: sqlite3.Connection, design: Design) -> Delivery:
    """The rows of a table from `read_scores`, if the experiment can take them."""
    _refuse_unusable(table, db, design)
    judges = judge_columns(table)
    others = table.drop(columns=[*_OWN_COLUMNS, *judges], errors="ignore")
    details = others.to_json(
        orient="records",
        lines=True,
        force_ascii=False,
        double_precision=15,
        date_format="iso",
        default_handler=str,
    )
    return Delivery(
        item=table["item"].tolist(),
        model=np.asarray(table["model"] == design.candidate, int),
        judges=judges,
        scores=table[judges].to_numpy(float),
        task=table["task"].tolist() if "task" in table.columns else None,
        split=as_text(table[SPLIT]).fillna("").tolist() if SPLIT in table.columns else None,
        details=details.split("\n")[:-1] if len(others.columns) else None,
    )


def frame_of(
    db: sqlite3.Connection, design: Design, where: str = "1", among: Sequence[object] = ()
) -> pd.DataFrame:
    """Stored rows without labels, indexed by id. In the condition `where`, `among` is a table of values."""
    query = f"""WITH among AS (SELECT value FROM json_each(?))
        SELECT id, task, item, model, split, scores, details FROM rows WHERE {where} ORDER BY id"""
    records = db.execute(query, [json.dumps(among)]).fetchall()
    ids, task, item, model, split, scores, details = zip(*records, strict=True) if records else [()] * 7
    texts = {"task": task, "item": item, "model": [design.models[arm] for arm in model], SPLIT: split}
    judges = judge_names(db)
    parts = [
        pd.DataFrame(
            {name: it for name, it in texts.items() if any(it) or name in ("item", "model")}, dtype="str"
        ),
        pd.DataFrame(unpack_scores(scores, len(judges)), columns=judges),
        pd.DataFrame(json.loads(f"[{','.join(details)}]")),
    ]
    frame = pd.concat(parts, axis=1).set_axis(pd.Index(ids, int))
    return frame.loc[:, ~frame.columns.duplicated()]


def labels_in(sheets: Sequence[Sheet], db: sqlite3.Connection, design: Design) -> list[tuple[int, float]]:
    """Each label's row. One that is out of bounds, has no row or contradicts another refuses them all."""
    items = [
        item for sheet in sheets if "item" in sheet.frame.columns for item in sheet.frame["item"].tolist()
    ]
    keyed = any("key" in sheet.frame.columns for sheet in sheets)
    where = "item IN among" + " OR id IN (SELECT row FROM requests)" * keyed
    rows = frame_of(db, design, where, items).filter(["task", "item", "model", *VIEW_COLUMNS])
    known = (rows.assign(key=row_keys(rows)) if keyed else rows).filter(["task", "item", "model", "key"])
    for sheet in sheets:
        check_bounds(sheet, label_bounds(design))
        on = known.columns.intersection(sheet.frame.columns).tolist()
        sheet.refuse(
            ~pd.MultiIndex.from_frame(sheet.frame[on]).isin(pd.MultiIndex.from_frame(known[on])),
            "key" if "key" in on else "item",
            "{} matches no row, so no label was stored. Check its ids, or add the row first.",
        )
    labels = pd.Series(
        joined_labels(rows.assign(label=np.nan).reset_index(drop=True), sheets), rows.index
    ).dropna()
    return list(zip(labels.index.tolist(), labels.tolist(), strict=True))


def score_table(db: sqlite3.Connection, design: Design) -> pd.DataFrame:
    table = frame_of(db, design)
    requested = db.execute("SELECT row, label FROM requests")
    table["label"] = pd.Series(dict(requested), dtype=float).reindex(table.index)
    blocks = db.execute("SELECT chances FROM blocks ORDER BY id")
    chances = np.frombuffer(b"".join(blob for (blob,) in blocks), "<f8")
    released = arrivals(db, design.paired, 0, len(chances))[0] if len(chances) else np.empty(0, int)
    table["label_prob"] = pd.Series(chances, released).reindex(table.index, fill_value=0.0)
    if unrequested := dict(
        db.execute("SELECT row, label FROM labels WHERE kind = 'unrequested' ORDER BY id")
    ):
        table["unrequested_label"] = pd.Series(unrequested)
    return table.reset_index(drop=True)


def settled_rows(db: sqlite3.Connection, ledger: Ledger, table: pd.DataFrame) -> pd.DataFrame:
    """The rows of `score_table` in the longest run of first blocks that lacks hardly any label.

    Hard cases come back last, so labels in hand beyond that run are no random sample.
    """
    design, size = ledger.design, 2 * ledger.design.items_per_label
    missing = np.isnan(ledger.bets(db)[1])
    allowed = _MISSING_ALLOWED * np.sqrt(np.arange(1, len(missing) + 1))
    ends = np.flatnonzero((missing.cumsum(axis=0).max(axis=1) <= allowed) & ~missing.any(axis=1))
    if not len(ends):
        return table.iloc[:0]
    (last,) = db.execute("SELECT row FROM requests WHERE id = ?", [2 * int(ends[-1] + 1)]).fetchone()
    ids, model, split, _ = arrivals(db, design.paired, 0, size * last_id(db, "blocks"))
    stop = size * (int(np.argmax(ids == last)) // size + 1)
    rows = table.iloc[ids[:stop] - 1]
    if not design.paired:
        weight = balancing_weights(runs_of(split[:stop], design.items_per_label), model[:stop])
        # As in the test, every block weighs the same.
        total = weight.reshape(-1, size).sum(axis=1).repeat(size)
        rows = rows.assign(weight=size * weight / np.where(total > 0, total, 1))[weight > 0]
    return rows.sort_index().reset_index(drop=True)
