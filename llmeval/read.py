"""Read score tables, and join the labels of sheets to them."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.arrays import Bounds
from llmeval.errors import InputError
from llmeval.labels.join import join, label_name, needed_columns
from llmeval.labels.sessions.record import SessionStore
from llmeval.labels.sessions.resume import last_session
from llmeval.labels.sheets import open_sheet
from llmeval.labels.views import VIEW_COLUMNS
from llmeval.scores.clean import check_bounds, refuse_stray_labels
from llmeval.scores.columns import Layout
from llmeval.scores.combine import combine
from llmeval.scores.formats.files import from_frame
from llmeval.scores.inputs import distinct_inputs
from llmeval.scores.load import load_tables, texts_for_checks
from llmeval.scores.schema import ANALYSED, QUESTION_COLUMNS, RATINGS, folded
from llmeval.scores.source import TableLike, Tables

# The bounds for a step that leaves the labels' scale for the analysis to check.
ANY_LABEL = (-np.inf, np.inf)


def read_scores(
    *sources: Tables,
    label_column: str | None = None,
    judge_columns: Sequence[str] | None = None,
    item_column: str | None = None,
    model_column: str | None = None,
    task_column: str | None = None,
    cluster_column: str | None = None,
    prompt_column: str | None = None,
    response_column: str | None = None,
    metric: Sequence[str] | None = None,
    labels: Tables | None = None,
    bounds: Bounds | None = None,
    keep: Collection[str] | None = None,
    apart: bool = False,
    expect_labels: bool = True,
) -> pd.DataFrame:
    """Read files, run folders, other harnesses' logs or DataFrames as one checked score table.

    Every analysis reads its table this way. Call it yourself to map column names, to join labels, or to
    read once for several analyses. Reading the result again changes nothing.

    Parameters
    ----------
    *sources : str, path, DataFrame, or a list of them
        Tables with a row for each response, which are stacked. A path names a CSV, TSV, JSON, JSON Lines,
        Parquet or xlsx file (with or without `.gz`), a folder of Parquet parts, a run's folder, or a log
        or folder of logs of lm-eval, Inspect or promptfoo.
    label_column : str, optional
        The column of trusted labels, if it is not named `label`. Here and in the other options, a name
        such as `scores.coherence` reaches a field of nested objects.
    judge_columns : sequence of str, optional
        The columns of judges' scores; `gpt4` becomes `judge_gpt4`. By default, the columns named `judge`
        or `judge_*` that do not hold prose.
    item_column, model_column, task_column : str, optional
        The columns of question ids, model names and benchmark names, if they are not named `item`, `model`
        and `task`.
    cluster_column : str, optional
        The column of a unit wider than the item, such as a dialogue, if it is not named `cluster`.
    prompt_column, response_column : str, optional
        The columns of texts, if they are not named `prompt` and `response`.
    metric : sequence of str, optional
        In a harness's log with several metrics, the one that is the label; several for tasks that differ.
    labels : str, path, DataFrame, or a list of them, optional
        Filled sheets or Label Studio exports, whose labels are joined as by `add_labels`; or an earlier run,
        whose labels go to `known_label`. Ratings that are stored beside a file are always joined.
    bounds : (float, float), optional
        The lowest and the highest value that a label can take. A label outside them is refused.
        Without them, so is one that stands apart from the scale, such as -1 or 99 beside 0 and 1.
    keep : collection of str, optional
        Read only the columns that analyses use and those named here, which saves memory. By default, all.
        A question or prompt that is not named comes as a 64-bit `question_digest` or `prompt_digest`, and
        `response_digest` may be named too. `judge_reasoning` keeps the texts of all judges.
    apart : bool, default False
        Two runs of one model on the same items are always named after their folders or files. With `apart`,
        so are tables that hold only that model, whatever their items.
    expect_labels : bool, default True
        Whether to point out that a table with a judge's scores has no column of labels.

    Returns
    -------
    pandas.DataFrame
        A row for each response; a duplicate row counts once. It always has `model` (the file's name, if
        the table does not say) and `label` (float, NaN where unlabeled). Judges' scores are the float
        columns named `judge` or `judge_*`. The ids `task`, `item`, `model`, `opponent` and `cluster` are
        text. Other columns pass through. `attrs["metric"]` is the name that the label had.

    Raises
    ------
    InputError
        If a file or a cell cannot be read, two rows with the same ids conflict, or one item names different
        questions. The message gives the file, the row and the remedy.

    See Also
    --------
    add_labels : Join labels, and optionally correct those that the table has.

    Examples
    --------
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
        prompt_column=prompt_column,
        response_column=response_column,
    )
    sheets = [] if labels is None else [open_sheet(it, layout.mapped) for it in distinct_inputs([labels])]
    inputs = distinct_inputs(sources)
    paths = [it for it in inputs if isinstance(it, Path)]
    rated = [name for path in paths for name in SessionStore(path).criteria()]
    needed = [*needed_columns(sheets, paths, layout.keep), *VIEW_COLUMNS * bool(rated)]
    layout = dataclasses.replace(layout, rated=rated, expect_labels=expect_labels)
    widened = layout if layout.keep is None else dataclasses.replace(layout, keep=[*layout.keep, *needed])
    tables, _ = load_tables(inputs, widened, sheets, apart, to_analyse=True)
    # A table that was read with bounds remembers them, since each analysis reads it again.
    earlier = (
        inputs[0].attrs.get("bounds") if isinstance(inputs[0], pd.DataFrame) and not label_column else None
    )
    scale = earlier if bounds is None or bounds is ANY_LABEL else [float(end) for end in bounds]
    if bounds is not None:
        for source in (*tables, *sheets):
            check_bounds(source, bounds)
    elif scale is None:
        refuse_stray_labels([*tables, *sheets])
    for source in tables:
        if folded(label_name([source])) != "label":  # They are the ratings of another column.
            source.frame = source.frame.drop(columns=RATINGS, errors="ignore")
    table = combine(tables)
    views = None
    if rated and (session := last_session(table, paths, label_name(tables))):
        table, views = session.labeled(), {session.settings.show: session.views}
    if sheets or needed:
        table = join(table, sheets, paths, label_name(tables), views=views).table
        if bounds is not None and paths:
            check_bounds(from_frame(table, f"The ratings of {paths[0]}"), bounds)
    metrics = dict.fromkeys(source.metric for source in tables if source.metric)
    table.attrs = {"metric": ", ".join(metrics) or label_column or "label"} | (
        {"bounds": scale} if scale else {}
    )
    if layout.keep is None:
        return table
    unasked = {*texts_for_checks(sheets), *needed} - {*map(folded, layout.keep), *ANALYSED, *QUESTION_COLUMNS}
    return table.drop(columns=[it for it in table.columns if folded(it) in unasked]) if unasked else table


def add_labels(table: TableLike, sheet: Tables, replace: bool = False) -> pd.DataFrame:
    """Return a score table with the labels of filled sheets added. No file is changed.

    A label finds its rows by the sheet's `key`, or else by `item` and whichever of `task`, `model`, `sample`
    and `opponent` the sheet has. Several sheets or raters give a response the mean of their ratings. Labels
    that match no row, those of failed requests, and those of a model whose responses have since changed
    are left out, with a warning.

    Parameters
    ----------
    table : str, path or DataFrame
        The score table, or any other source that `read_scores` takes.
    sheet : str, path, DataFrame, or a list of them
        Sheets that `select` or an experiment wrote and people filled in, Label Studio exports, or tables
        of your own with `item` and `label`. Rows with an empty label are skipped.
    replace : bool, default False
        Let a sheet's label correct a different one in the table.

    Returns
    -------
    pandas.DataFrame
        The table as `read_scores` returns it, with its own labels and the sheets' in `label`, and a column
        for each further criterion. A row that was not drawn, but reads the same as a labeled one, has that
        label in `known_label`, which only serves later draws.

    Raises
    ------
    InputError
        If a label fits several rows, contradicts the same rater's, or contradicts the table without
        `replace`; or if none of a sheet's labels belongs to this table.

    Examples
    --------
    >>> table = pd.DataFrame({"item": [1, 2], "judge": [0.9, 0.2]})
    >>> add_labels(table, pd.DataFrame({"item": [2], "label": ["no"]}))["label"].tolist()
    [nan, 0.0]
    """
    if not replace:
        return read_scores(table, labels=sheet, bounds=ANY_LABEL)
    scores = read_scores(table, bounds=ANY_LABEL)
    sheets = [open_sheet(it) for it in distinct_inputs([sheet])]
    paths = [it for it in distinct_inputs([table]) if isinstance(it, Path)]
    return join(scores, sheets, paths, replace=True).table
