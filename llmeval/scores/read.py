"""Read score tables."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from llmeval.arrays import Bounds
from llmeval.errors import InputError
from llmeval.scores.clean import check_bounds, clean_ids, clean_scores, note_stray_label, type_other_columns
from llmeval.scores.columns import Layout, explain_missing_labels, note_lookalikes, note_wordy_judges
from llmeval.scores.combine import combine
from llmeval.scores.formats.files import from_frame
from llmeval.scores.harnesses.log import Log
from llmeval.scores.harnesses.recognise import as_sources, open_path
from llmeval.scores.inputs import default_names, distinct_inputs, name_model, require_rows
from llmeval.scores.join import joined_labels
from llmeval.scores.schema import ANALYSED, folded
from llmeval.scores.sheets import RESPONSES, open_sheet
from llmeval.scores.source import HEAD_ROWS, Source, Tables
from llmeval.scores.values import as_text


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
    tables, _ = prepare(inputs, layout, sheets)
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
    unasked = set(_for_checks(len(tables), sheets)) - set(map(folded, layout.keep))
    return table.drop(columns=list(unasked), errors="ignore") if unasked else table


def _for_checks(tables: int, sheets: Sequence[Source]) -> list[str]:
    """The texts by which tables are checked against each other, and sheets against tables."""
    checkable = any(sheet.frame.filter(["seal", "response"]).count().any() for sheet in sheets)
    return [*["question"] * (tables > 1), *RESPONSES * checkable]


def prepare(
    inputs: Sequence[Path | pd.DataFrame], layout: Layout, sheets: Sequence[Source]
) -> tuple[list[Source], bool]:
    """Each table, cleaned but not yet checked against the others; and whether any came from a log."""
    if layout.keep is not None:
        layout = replace(layout, keep=[*layout.keep, *_for_checks(len(inputs), sheets)])
    if sheets:
        layout = replace(layout, labels_elsewhere=True)
    sources: list[Source] = []
    logs: list[Log] = []
    for given, model in zip(inputs, default_names(inputs), strict=True):
        opened = open_path(given, layout) if isinstance(given, Path) else from_frame(given)
        if isinstance(opened, list):
            logs += opened
            continue
        if isinstance(given, Path):
            require_rows(opened)
        if len(inputs) > 1:
            _sample_prompts(opened)
        sources.append(_clean(opened, layout, sheets, model, isinstance(given, Path)))
    if logs:
        sources += [_clean(source, layout, sheets, "", False) for source in as_sources(logs, layout)]
    elif layout.metrics:
        raise InputError(
            "--metric chooses among the scores in a harness's log. For a table, use --label-column."
        )
    return sources, bool(logs)


def _sample_prompts(source: Source) -> None:
    for name in [name for name in source.header if folded(name) == "prompt"][:1]:
        cells = (
            source.frame.get(name) if name in source.frame.columns or not source.peek else source.peek(name)
        )
        if cells is not None:
            source.prompts = as_text(cells.head(min(HEAD_ROWS, len(source.frame))))


def _clean(source: Source, layout: Layout, sheets: Sequence[Source], model: str, is_file: bool) -> Source:
    named = folded(layout.mapped["label"]) if sheets and "label" in layout.mapped else None
    if (
        named
        and named not in map(folded, source.header)
        and any(named in map(folded, it.header) for it in sheets)
    ):
        layout = replace(layout, mapped={role: it for role, it in layout.mapped.items() if role != "label"})
    if layout.keep is not None:
        chosen = layout.choose(source.frame)
        if len(chosen) < len(source.frame.columns):
            source.frame = source.frame[chosen]
    judges = layout.apply(source)
    if is_file:
        note_wordy_judges(source, judges)
    if "label" not in source.frame.columns:
        if not sheets:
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
    type_other_columns(source, judges)
    return source
