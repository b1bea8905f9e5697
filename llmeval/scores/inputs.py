"""Turn what the user names into tables, each with a model column."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from llmeval.errors import InputError
from llmeval.scores.clean import clean_ids
from llmeval.scores.columns import note_lookalikes
from llmeval.scores.formats.files import RUN_TABLE, bare_path, table_path
from llmeval.scores.schema import SUMMARY
from llmeval.scores.source import Source, Tables


def distinct_inputs(given: Sequence[Tables]) -> list[Path | pd.DataFrame]:
    """The paths and frames given, also inside a list, and each file once."""
    flat = [table for source in given for table in (source if isinstance(source, list | tuple) else [source])]
    if not flat:
        raise InputError("No table was given. Name at least one file.")
    found = [table if isinstance(table, pd.DataFrame) else table_path(table) for table in flat]
    distinct = {id(table) if isinstance(table, pd.DataFrame) else table.resolve(): table for table in found}
    return list(distinct.values())


def default_names(inputs: Sequence[Path | pd.DataFrame]) -> list[str]:
    """What each table's model is called if it does not say: the file's name, with as much path as needed."""

    def name(source: Path | pd.DataFrame, position: int, depth: int) -> str:
        if isinstance(source, pd.DataFrame):
            return f"model {position}" if len(inputs) > 1 else "model"
        path = source.absolute()
        parts = (path.parent if path.name == RUN_TABLE else bare_path(path).with_suffix("")).parts
        return "/".join(parts[-depth:]) if depth <= len(parts) else str(source)

    depth = 1
    while True:
        names = [name(source, position, depth) for position, source in enumerate(inputs, 1)]
        if len(set(names)) == len(names):
            return names
        depth += 1


def require_rows(source: Source) -> None:
    if not len(source.frame):
        raise InputError(f"{source.name} is empty: it has no rows. It needs one for each response.")


def _refuse_summary(source: Source) -> None:
    """Refuse a row of totals or averages. Only from a spreadsheet is one left out on reading."""
    items = source.frame.get("item")
    if items is None or not len(items) or not re.fullmatch(SUMMARY, items.iloc[-1]):
        return
    named = items.str.fullmatch(SUMMARY).to_numpy(bool)
    if not named.all() and items[~named].str.contains("[0-9]").all():
        source.refuse(
            named, "item", "{} looks like a summary of the other rows. Remove the row, or rename it."
        )


def identify_rows(source: Source, model: str, is_file: bool) -> None:
    """Clean the ids, and call the model `model` if the table does not name it."""
    clean_ids(source)
    _refuse_summary(source)
    if is_file:
        note_lookalikes(source)
    if "model" not in source.frame.columns:
        source.frame["model"] = pd.Series(model, source.frame.index, "str")
