"""What a table's cells cannot say of themselves, and scoring it again must know.

A table holds the task's columns as text, and a model's numbers as floats. So each row has a JSON object in
the column `ORIGINS`, which goes wherever the row does. By column, it has the `type` in which functions got
the cell, or the `value` itself if no type restores it, or the `scorer` whose dict filled it. Most cells
need no entry.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from llmeval.runs.columns import ORIGINS
from llmeval.scores.schema import short_hash, skipped_column
from llmeval.scores.transcripts import structured
from llmeval.scores.values import as_text
from llmeval.scores.versions import version_column
from llmeval.tasks.cells import plain

Origin = dict[str, Any]

_READERS: dict[str, Callable[[Any], Any]] = {
    "bool": lambda cell: {"true": True, "false": False, "1.0": True, "0.0": False}[str(cell).lower()],
    "int": lambda cell: int(cell) if cell == int(cell) or isinstance(cell, str) else cell,
    "float": float,
    "list": structured,
    "dict": structured,
}


def read_origins(table: pd.DataFrame) -> list[dict[str, Origin]]:
    """Each row's entries. Rows with equal ones share an object."""
    cells = as_text(table[ORIGINS]).fillna("").tolist() if ORIGINS in table else [""] * len(table)
    found = {cell: structured(cell) for cell in set(cells)}
    for cell, entries in found.items():
        is_valid = isinstance(entries, dict) and all(isinstance(entry, dict) for entry in entries.values())
        found[cell] = entries if is_valid else {}
    return [found[cell] for cell in cells]


def restored(cell: Any, origin: Origin) -> Any:
    """The value that the cell stands for. One that somebody has edited since keeps its edit."""
    if "value" in origin:
        return origin["value"] if origin.get("cell") == short_hash(cell) else cell
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        return _READERS[origin["type"]](cell)
    return cell


def record_origins(
    table: pd.DataFrame, values: Mapping[str, Sequence[Any]], scorers: Mapping[str, str]
) -> None:
    """Record the `values` that these columns stand for, where not None, and the `scorers` of columns."""
    made = {name: {"scorer": scorer} for name, scorer in scorers.items() if name != scorer}
    rows = [
        {name: origin for name, origin in earlier.items() if name in table} | made
        for earlier in read_origins(table)
    ]
    for name, own in values.items():
        for row, cell, value in zip(rows, _as_stored(table[name]), own, strict=True):
            if value is not None and "scorer" not in row.get(name, {}):
                row.pop(name, None)
                if origin := _origin(cell, value):
                    row[name] = origin
    if any(rows):
        table[ORIGINS] = pd.Series([json.dumps(row) if row else None for row in rows], table.index, "str")
    elif ORIGINS in table:
        del table[ORIGINS]


def without_scores(table: pd.DataFrame, scorers: Iterable[str]) -> pd.DataFrame:
    """The table without what scorers of these names put there, since they may now fill other columns."""
    names = set(scorers)
    distinct = read_origins(table.filter([ORIGINS]).drop_duplicates()) if ORIGINS in table else []
    made = {name for row in distinct for name, origin in row.items() if origin.get("scorer") in names}
    stale = [form(name) for name in (*made, *names) for form in (str, version_column, skipped_column)]
    return table.drop(columns=stale, errors="ignore")


def _origin(cell: Any, value: Any) -> Origin:
    typed = {"type": type(value).__name__}
    for origin in ({}, typed):
        read = restored(cell, origin) if origin else cell
        if type(read) is type(value) and read == value:
            return origin
    return {"value": value, "cell": short_hash(cell)}


def _as_stored(column: pd.Series) -> list[Any]:
    """The cells as they will be read back. Parquet gives a column of objects one type, or it becomes text."""
    if column.dtype == np.dtype(object):
        try:
            stored = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError, UnicodeError):
            stored = pa.array(as_text(column))
        return list(map(plain, stored.to_pylist()))
    cells: list[Any] = column.astype(object).where(column.notna(), None).tolist()
    return cells if column.dtype == "str" or column.dtype.kind in "fiub" else plain(cells)
