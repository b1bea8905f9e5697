"""Keep what people added to a run's table, such as labels, for as long as the response is the same."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from llmeval.errors import InputError
from llmeval.runs.store import Store
from llmeval.runs.table import OWN_COLUMNS, RUN_LABEL
from llmeval.scores.schema import ROW_KEY, is_judge_name
from llmeval.text import counted

_KEY = (*ROW_KEY, "question_hash", "response", "opponent_response")

notes = logging.getLogger("llmeval")


def previous_columns(path: Path) -> list[str]:
    """The columns of the table that the run would replace, which must be an earlier run's."""
    if not path.exists():
        return []
    try:
        names: list[str] = pq.read_schema(path).names
    except (pa.ArrowException, OSError):
        names = []
    if not {RUN_LABEL, "label"} <= set(names):
        raise InputError(
            f"{path} is not a table that a run wrote, and would be lost. Move it, or use another folder."
        )
    return names


def carry_over(table: pd.DataFrame, path: Path, store: Store) -> None:
    """Save the additions to the table at `path` in the store, and put all that it holds into `table`."""
    saved = store.annotations()
    shown = _additions(path, table, everything=bool(saved))
    store.annotate((key, cells) for key, cells in shown.items() if cells != saved.get(key, {}))
    saved = {key: cells for key, cells in (saved | shown).items() if cells}
    if not saved:
        return
    keys = _keys(table)
    added = pd.DataFrame([saved.get(key, {}) for key in keys], table.index)
    for name in added.columns:
        table[name] = added[name].combine_first(table[name]) if name in table.columns else added[name]
    gone = sum("label" in shown[key] for key in shown.keys() - set(keys))
    if gone:
        notes.warning(
            f"Set aside {counted(gone, 'added label')} of responses that are no longer in the table. "
            "They return with those responses."
        )


def _additions(path: Path, table: pd.DataFrame, everything: bool) -> dict[str, dict[str, Any]]:
    """Each row's added cells by its key; with `everything`, also the rows that have none any more."""
    names = previous_columns(path)
    if not names:
        return {}
    foreign = [
        name
        for name in names
        if name == "label_prob" or not (name in OWN_COLUMNS or name in table.columns or is_judge_name(name))
    ]
    cells = pd.read_parquet(path, columns=["label", RUN_LABEL, *foreign])
    cells["label"] = cells["label"].mask(cells["label"] == cells.pop(RUN_LABEL))
    if not everything and cells.isna().all(axis=None):
        return {}
    keys = _keys(pd.read_parquet(path, columns=[name for name in _KEY if name in names]))
    records = cells.astype(object).where(cells.notna(), None).to_dict("records")
    return {
        key: {str(name): cell for name, cell in record.items() if cell is not None}
        for key, record in zip(keys, records, strict=True)
    }


def _keys(table: pd.DataFrame) -> list[str]:
    # A table of single samples has no such column, and gains one when samples are added.
    usual = [(name, 0 if name == "sample" else None) for name in _KEY]
    columns = [table[name].tolist() if name in table else [cell] * len(table) for name, cell in usual]
    return [hashlib.sha256(json.dumps(row).encode()).hexdigest() for row in zip(*columns, strict=True)]
