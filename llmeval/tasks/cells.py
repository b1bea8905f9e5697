"""A table's cells as a user's function receives them: numbers, text, lists and objects, or None if blank."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from llmeval.scores.schema import folded
from llmeval.scores.source import Source
from llmeval.scores.transcripts import structured
from llmeval.scores.values import cell_text, natural_type, read_ids

EXPECTED_CALLS = "expected_calls"


def plain(value: Any, clean: Callable[[str], str] = str) -> Any:
    """A copy that JSON can hold, with `clean` applied to each text.

    >>> plain({"ranks": (1, float("nan")), 2: pd.Timestamp("2025-01-31")})
    {'ranks': [1, None], '2': '2025-01-31 00:00:00'}
    """
    if hasattr(value, "model_dump"):
        value = value.model_dump()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {plain(str(name), clean): plain(item, clean) for name, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [plain(item, clean) for item in value]
    if isinstance(value, int | float):
        return value if value == value else None
    text = cell_text(value)
    return text and clean(text)


def json_text(value: Any) -> str | None:
    """A plain value as a table's cell of text."""
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def column_values(column: pd.Series, untyped: bool) -> list[Any]:
    """The column's cells. Those of an `untyped` file, such as CSV, get the type that all of them spell."""
    cells: list[Any] = plain(column.tolist())
    filled = [cell for cell in cells if cell not in (None, "")]
    if not untyped or not filled or not all(isinstance(cell, str) for cell in filled):
        return cells
    if all(cell.lstrip().startswith(("[", "{")) for cell in filled):
        values = [plain(structured(cell)) for cell in filled]
    else:
        # The blanks are left out, or they would turn whole numbers into floats.
        values = plain(natural_type(pd.Series(filled, dtype="str")).tolist())
    rest = iter(values)
    return [next(rest) if cell else None for cell in cells]


def without_nulls(fields: Any) -> Any:
    """Parquet gives each object the fields of all the others, as nulls. This takes them out again."""
    if isinstance(fields, list):
        return list(map(without_nulls, fields))
    if isinstance(fields, dict):
        return {name: without_nulls(value) for name, value in fields.items() if value is not None}
    return fields


def has_filled_nulls(name: str, column: pd.Series, source: str) -> bool:
    """Whether these are expected calls whose nulls Parquet may have added, and which so expect nothing."""
    return folded(name) == EXPECTED_CALLS and (
        source.lower().removesuffix(".gz").endswith((".parquet", ".pq"))
        or any(isinstance(cell, np.ndarray) for cell in column)
    )


def ids_as_read(ids: Sequence[str]) -> list[str]:
    """The ids as a table's readers spell them, to whom 1.0 is 1."""
    frame = pd.DataFrame({"item": pd.Series(ids, range(1, len(ids) + 1), "str")})
    return read_ids(Source("The task", frame, ["item"]), "item").tolist()


def accepted_answers(cell: Any) -> list[str] | None:
    """The answers in a reference that is a list, or spells a list of texts; otherwise None."""
    listed = structured(cell)
    if not isinstance(listed, list) or (isinstance(cell, str) and {*map(type, listed)} != {str}):
        return None
    return [text for text in map(cell_text, listed) if text]
