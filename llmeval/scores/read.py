"""Read score tables."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.arrays import Bounds
from llmeval.errors import InputError
from llmeval.scores.clean import check_bounds, clean_ids, clean_scores, type_other_columns
from llmeval.scores.columns import Layout, explain_missing_labels, note_lookalikes
from llmeval.scores.combine import combine
from llmeval.scores.files import from_frame, open_table
from llmeval.scores.inputs import default_names, distinct_inputs, name_model, require_rows
from llmeval.scores.schema import ANALYSED, folded
from llmeval.scores.source import Source, TableLike


def read_scores(
    *sources: TableLike,
    label_column: str | None = None,
    judge_columns: Sequence[str] | None = None,
    item_column: str | None = None,
    model_column: str | None = None,
    task_column: str | None = None,
    cluster_column: str | None = None,
    labels: TableLike | None = None,
    bounds: Bounds | None = None,
    keep: Collection[str] | None = None,
) -> pd.DataFrame:
    """Read files, run folders or DataFrames as one checked score table."""
    if bounds is not None and not (np.shape(bounds) == (2,) and bounds[0] < bounds[1]):
        raise InputError(f"bounds must be a low and a higher number, not {bounds}.")
    roles = {
        "label": label_column,
        "item": item_column,
        "model": model_column,
        "task": task_column,
        "cluster": cluster_column,
    }
    layout = Layout(
        {role: name for role, name in roles.items() if name is not None},
        [judge_columns] if isinstance(judge_columns, str) else judge_columns,
        [keep] if isinstance(keep, str) else keep,
    )
    inputs = distinct_inputs(sources)
    reading = layout
    if layout.keep is not None and len(inputs) > 1:
        reading = replace(layout, keep=[*layout.keep, "question"])
    tables = []
    for given, model in zip(inputs, default_names(inputs), strict=True):
        source = (
            open_table(given, reading.expected(), reading.choose)
            if isinstance(given, Path)
            else from_frame(given)
        )
        if isinstance(given, Path):
            require_rows(source)
        _clean(source, reading, model, labels is None, isinstance(given, Path))
        check_bounds(source, bounds)
        tables.append(source)
    table = combine(tables)
    return table


def _clean(source: Source, layout: Layout, model: str, needs_labels: bool, is_file: bool) -> None:
    if layout.keep is not None:
        chosen = layout.choose(source.frame)
        if len(chosen) < len(source.frame.columns):
            source.frame = source.frame[chosen]
    judges = layout.apply(source)
    if "label" not in source.frame.columns:
        if needs_labels:
            explain_missing_labels(source, judges)
        source.frame["label"] = np.nan
    if layout.keep is not None:
        wanted = {*ANALYSED, *map(folded, (*judges, *layout.keep))}
        for name in [name for name in source.frame.columns.tolist() if folded(name) not in wanted]:
            del source.frame[name]
    clean_ids(source)
    if is_file:
        note_lookalikes(source)
    name_model(source, model)
    clean_scores(source, judges)
    type_other_columns(source)
