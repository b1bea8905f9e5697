"""Read score tables, and join the labels of sheets to them."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.arrays import Bounds
from llmeval.errors import InputError
from llmeval.labeling.join import joined_labels
from llmeval.labeling.sheets import open_sheet
from llmeval.scores.clean import check_bounds, note_stray_label
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.inputs import distinct_inputs
from llmeval.scores.load import load_tables, texts_for_checks
from llmeval.scores.schema import folded
from llmeval.scores.source import TableLike, Tables


def read_scores(
    *sources: Tables,
    label_column: str | None = None,
    judge_columns: Sequence[str] | None = None,
    item_column: str | None = None,
    model_column: str | None = None,
    task_column: str | None = None,
    cluster_column: str | None = None,
    metric: Sequence[str] | None = None,
    labels: Tables | None = None,
    bounds: Bounds | None = None,
    keep: Collection[str] | None = None,
) -> pd.DataFrame:
    """Read files, run folders, other harnesses' logs or DataFrames as one checked score table.

    The result has `model` and `label` (NaN where unlabeled). Judges' scores are the float columns named
    `judge` or `judge_*`, and ids are text. A duplicate row counts once, and rows that conflict are refused.
    Reading the result again changes nothing.

    The `*_column` options map other names. `metric` picks the label in a log that has several, `labels`
    joins a sheet of labels, and `bounds` is the range that a label can take. With `keep`, only the columns
    that analyses use and those named are read.

    >>> rows = pd.DataFrame({"item": [1, 2], "ok": ["yes", ""], "gpt4": [0.9, 0.2]})
    >>> read_scores(rows, label_column="ok", judge_columns=["gpt4"])
      item  label  judge_gpt4  model
    0    1    1.0         0.9  model
    1    2    NaN         0.2  model
    """
    if bounds is not None and not (
        np.shape(bounds) == (2,) and np.array(bounds).dtype.kind in "fiu" and bounds[0] < bounds[1]
    ):
        raise InputError(f"bounds must be a low and a higher number, not {bounds}.")
    layout = Layout.from_options(
        judge_columns,
        metric,
        keep,
        label_column=label_column,
        item_column=item_column,
        model_column=model_column,
        task_column=task_column,
        cluster_column=cluster_column,
    )
    sheets = [] if labels is None else [open_sheet(it, layout.mapped) for it in distinct_inputs([labels])]
    inputs = distinct_inputs(sources)
    tables, _ = load_tables(inputs, layout, sheets)
    for source in (*tables, *sheets):
        if bounds is not None:
            check_bounds(source, bounds)
        elif isinstance(inputs[0], Path):  # each analysis reads a DataFrame anew, and would say it again
            note_stray_label(source)
    table = combine(tables)
    if sheets:
        table["label"] = joined_labels(table, sheets)
    if layout.keep is None:
        return table
    unasked = set(texts_for_checks(len(tables), sheets)) - set(map(folded, layout.keep))
    return table.drop(columns=list(unasked), errors="ignore") if unasked else table


def add_labels(table: TableLike, sheet: Tables, replace: bool = False) -> pd.DataFrame:
    """The table with the labels of one sheet, or of a list of them.

    A label finds its row by the sheet's key, or else by item and whichever of task, model, sample and
    opponent the sheet has. Labels that match nothing, and those of a model whose responses have since
    changed, are reported and left out. One that fits several rows or contradicts another is refused, as is
    one that contradicts the table, unless `replace` is set.

    >>> table = pd.DataFrame({"item": [1, 2], "judge": [0.9, 0.2]})
    >>> add_labels(table, pd.DataFrame({"item": [2], "label": ["no"]}))["label"].tolist()
    [nan, 0.0]
    """
    if not replace:
        return read_scores(table, labels=sheet)
    scores = read_scores(table)
    scores["label"] = joined_labels(scores, [open_sheet(it) for it in distinct_inputs([sheet])], replace)
    return scores
