"""Find the metrics that a user names: a table's columns, or the scores in a harness's logs."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from llmeval.arrays import Bounds
from llmeval.checks.check import read_checks
from llmeval.errors import InputError
from llmeval.read import ANY_LABEL
from llmeval.rows import AnalysisOptions, Declared, ReadTable, Table, is_automatic
from llmeval.scores.clean import stray_labels
from llmeval.scores.columns import Layout
from llmeval.scores.directions import FAILURE_RATE
from llmeval.scores.formats.files import bare_path
from llmeval.scores.harnesses.recognise import open_path
from llmeval.scores.inputs import distinct_inputs
from llmeval.scores.schema import folded
from llmeval.scores.source import Tables

# It reads the table, given the `metric` of `read_scores` and the names of the further columns to keep.
Reader = Callable[[Sequence[str] | None, Sequence[str] | None], pd.DataFrame]


def read_metrics(source: Tables, names: Sequence[str], read: Reader) -> tuple[pd.DataFrame, list[str]]:
    """The table, and the metrics to estimate: none, if the names only chose each log's score as its label."""
    if not any(_is_log(given) for given in distinct_inputs([source]) if isinstance(given, Path)):
        return read(None, names), list(names)
    try:
        return read(names, ()), []
    except InputError as error:
        refusal = error
    # A log holds several of them, or some are its other columns. Any one of its scores can be the label.
    for label in [None, *([name] for name in names)]:
        with suppress(InputError):
            table = read(label, None)
            if all(_column_of(name, table) for name in names):
                return table, list(names)
            break
    raise refusal


def bounds_for_reading(names: Sequence[str], bounds: Bounds | None) -> Bounds | None:
    """The bounds against which the label is checked. Those of an only metric are checked once it is found."""
    return ANY_LABEL if bounds and len(names) == 1 else bounds


def _is_log(path: Path) -> bool:
    may_be = path.is_dir() or bare_path(path).suffix.lower() in (".eval", ".json", ".jsonl")
    return may_be and isinstance(open_path(path, Layout({}, keep=())), list)


def _column_of(name: str, table: pd.DataFrame) -> str | None:
    """The column of this name; or the only one with it as a part, as a log's "exact_match,strict-match"."""
    columns = {str(column): str(column) for column in table.columns} | {FAILURE_RATE: FAILURE_RATE}
    columns.setdefault(Declared.at(table).label, "label")
    exact = [column for title, column in columns.items() if folded(title) == folded(name)]
    parts = [
        column
        for title, column in columns.items()
        if name in re.split("[,.]", title) or title == f"judge_{re.sub('[^0-9A-Za-z]+', '_', name)}"
    ]
    return exact[0] if exact else parts[0] if len(parts) == 1 else None


def tables_of(
    source: pd.DataFrame, names: Sequence[str], options: AnalysisOptions, by: Sequence[str]
) -> list[Table]:
    """A table for each metric. The given bounds are those of an only metric, and else of the label."""
    has_columns = hasattr(source, "columns")
    columns = list(dict.fromkeys((has_columns and _column_of(name, source)) or name for name in names))
    if has_columns and FAILURE_RATE in columns and FAILURE_RATE in source.columns:
        raise InputError(
            "The metric failed is the share of rows whose status is failed, but the table also has a column "
            "of that name. Rename the column."
        )
    given = options.bounds if len(columns) == 1 else None
    if given and columns != ["label"]:
        options = options.without("bounds")
    read = ReadTable.of(source, options, by, columns)
    tables = []
    for column in columns:
        table = read.table(options, column)
        if bounds := given or table.asked.bounds or _bounds_in_checks(read.declared, table.metric):
            table = table.asking(bounds=bounds)
        elif column != "label" and not is_automatic(column) and len(stray := stray_labels(table.labels_seen)):
            raise InputError(
                f"{stray[0]:g} stands apart from the other values of {column}. If it is a slip or means no "
                f"value, correct it. If it is on the scale, estimate {column} alone, with --bounds LOW HIGH."
            )
        tables.append(table)
    return tables


def _bounds_in_checks(declared: Declared, metric: str) -> Bounds | None:
    """The metric's range, if the project's checks of it give one and agree."""
    checks = read_checks(declared.checks, lambda _: True, limits=True) if declared.checks else ()
    stated = {check.bounds for check in checks if check.bounds and folded(check.metric) == folded(metric)}
    return stated.pop() if len(stated) == 1 else None
