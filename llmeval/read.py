"""Read score tables, and join the labels of sheets to them."""

import dataclasses
import logging
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from llmeval.arrays import Bounds
from llmeval.errors import InputError
from llmeval.labels.labeled import Labeled, read_labeled
from llmeval.labels.sheets import Sheet, open_sheet
from llmeval.project import LABELS_FOLDER, is_own_label
from llmeval.scores.clean import check_bounds, refuse_stray_labels
from llmeval.scores.columns import Layout
from llmeval.scores.directions import direction_by_name
from llmeval.scores.exported import with_settings
from llmeval.scores.formats.files import from_frame
from llmeval.scores.inputs import distinct_inputs
from llmeval.scores.schema import criterion_in, is_judge_name, standard_name
from llmeval.scores.source import TableLike, Tables

notes = logging.getLogger("llmeval")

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
    timestamp_column: str | None = None,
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
    timestamp_column : str, optional
        The column that puts split traffic in time order, if it has no usual name such as `timestamp`.
    prompt_column, response_column : str, optional
        The columns of texts, if they are not named `prompt` and `response`.
    metric : sequence of str, optional
        In a harness's log with several metrics, the one that is the label; several for tasks that differ.
    labels : str, path, DataFrame, or a list of them, optional
        Filled sheets or Label Studio exports, whose labels are joined as by `add_labels`; or an earlier run,
        whose labels go to `known_label`. The ratings and draws in a file's project are always joined;
        a DataFrame has no project.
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
        `attrs["criteria"]` has the `ask`, `bounds` and `lower_is_better` of each column for which the project
        has them, with None for what is not stated.
        `ratings_by_rater` says who gave the labels, unless nobody is named.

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
        timestamp_column=timestamp_column,
        prompt_column=prompt_column,
        response_column=response_column,
    )
    layout = dataclasses.replace(layout, expect_labels=expect_labels)
    given = [] if labels is None else distinct_inputs([labels])
    return read_with(
        sources, layout, [open_sheet(sheet, layout.mapped) for sheet in given], bounds, apart=apart
    )


def read_with(
    sources: Sequence[Tables],
    layout: Layout,
    sheets: Sequence[Sheet],
    bounds: Bounds | None,
    apart: bool = False,
    replace: bool = False,
) -> pd.DataFrame:
    inputs = distinct_inputs(sources)
    read = read_labeled(inputs, layout, sheets, replace=replace, apart=apart, to_analyse=True)
    table, label_column = read.joined.table, layout.mapped.get("label")
    # A table that was read with bounds remembers them, since each analysis reads it again.
    first = inputs[0]
    earlier = (
        first.attrs if isinstance(first, pd.DataFrame) and not label_column else {"criterion": read.label}
    )
    scale = earlier.get("bounds") if bounds is None or bounds is ANY_LABEL else [float(end) for end in bounds]
    if bounds is None:
        bounds = read.attrs.get("criteria", {}).get("label", {}).get("bounds")
    design = read.attrs.get("design", {})
    if bounds is None and is_own_label(design, criterion_in(earlier)):
        bounds = design.get("bounds")
    if bounds is not None:
        for source in (*read.sources, *sheets):
            check_bounds(source, bounds)
        if read.stored.paths:
            check_bounds(from_frame(table, f"The ratings of {read.stored.paths[0]}"), bounds)
    elif scale is None:
        refuse_stray_labels([*read.sources, *sheets])
    if layout.expect_labels and not sheets:
        _note_missing_folder(read)
    table = table.drop(columns=list(read.unasked)) if read.unasked else table
    metrics = dict.fromkeys(source.metric for source in read.sources if source.metric)
    table.attrs = {"metric": ", ".join(metrics) or label_column or "label"}
    table.attrs.update(read.attrs.items())
    if earlier.get("criterion", table.attrs["metric"]) != table.attrs["metric"]:
        table.attrs["criterion"] = earlier["criterion"]
    if scale:
        table.attrs["bounds"] = scale
    # A merge in pandas drops `attrs`, and a direction that is forgotten would turn a verdict on its head.
    is_reversed = any(facts["lower_is_better"] for facts in read.attrs.get("criteria", {}).values())
    is_reversed |= direction_by_name(table.attrs["metric"]) is not True
    is_opinion = is_judge_name(standard_name(table.attrs["metric"]))
    if layout.keep is None and (design or is_reversed or is_opinion):
        return with_settings(table, read.attrs | {"label": criterion_in(table.attrs)})
    return table


def _note_missing_folder(read: Labeled) -> None:
    """Say where the labels are, for a file that may have been copied without them."""
    table = read.joined.table
    if not read.stored.paths or read.stored.folders or read.stored.rated() or table["label"].notna().any():
        return
    notes.info(
        f"{read.stored.paths[0]} has no labels, and there is no folder {LABELS_FOLDER} beside or above it. "
        "If it was labeled elsewhere, copy that folder too, or use a table from `llmeval export`."
    )


def add_labels(
    table: TableLike, sheet: Tables, replace: bool = False, *, rater: str | None = None
) -> pd.DataFrame:
    """Return a score table with the labels of filled sheets added. No file is changed.

    A label finds its rows by the sheet's `key`, or else by `item` and whichever of `task`, `model`, `sample`
    and `opponent` the sheet has. Several raters give a response the mean of their ratings, and all labels
    without a name are one rater's. Labels that match no row, those of failed requests, and those of a model
    whose responses have since changed are left out, with a warning.

    Parameters
    ----------
    table : str, path or DataFrame
        The score table, or any other source that `read_scores` takes.
    sheet : str, path, DataFrame, or a list of them
        Sheets that `select` or an experiment wrote and people filled in, Label Studio exports, or tables
        of your own with `item` and `label`. Rows with an empty label are skipped.
    replace : bool, default False
        Let a sheet's label correct a different one in the table.
    rater : str, optional
        Who gave the labels that have no name in a column `rater`.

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
    sheets = [open_sheet(given) for given in distinct_inputs([sheet])]
    if rater:
        sheets = [dataclasses.replace(opened, rater=rater.strip()) for opened in sheets]
    return read_with([table], Layout({}), sheets, ANY_LABEL, replace=replace)
