"""Reach the fields of objects in a column, by names such as `scores.coherence`."""

from collections.abc import Collection, Iterable, Iterator
from functools import reduce
from typing import Any

import pandas as pd

from llmeval.scores.schema import folded

# Objects searched for the names of their fields, which a message then lists.
_LISTED_OBJECTS = 20


def holds(column: str, names: Iterable[str]) -> bool:
    """Whether one of `names` is the column, or a field inside it."""
    start = f"{folded(column)}."
    return any(f"{folded(name)}.".startswith(start) for name in names)


def _field(cell: Any, key: str) -> Any:
    return cell.get(key) if isinstance(cell, dict) else None


def add_fields(frame: pd.DataFrame, names: Collection[str]) -> list[str]:
    """Give each nested field among `names` a column, and return those."""
    added = []
    for name in names:
        for column in [
            parent
            for parent in frame.columns
            if name.startswith(f"{parent}.") and frame[parent].dtype == object
        ]:
            keys = name[len(column) + 1 :].split(".")
            cells = pd.Series([reduce(_field, keys, cell) for cell in frame[column]], frame.index, object)
            if cells.notna().any():
                # `add-labels` writes its labels beside the objects, under the whole name.
                frame[name] = cells.mask(frame[name].notna(), frame[name]) if name in frame.columns else cells
                added.append(name)
    return added


def field_names(frame: pd.DataFrame) -> list[str]:
    def inside(name: str, cell: Any) -> Iterator[str]:
        for key, value in cell.items() if isinstance(cell, dict) else ():
            yield from inside(f"{name}.{key}", value) if isinstance(value, dict) else [f"{name}.{key}"]

    objects: pd.DataFrame = frame.select_dtypes(object, exclude="str").head(_LISTED_OBJECTS)
    return list(
        dict.fromkeys(
            field for name in objects for cell in objects[name] for field in inside(str(name), cell)
        )
    )
