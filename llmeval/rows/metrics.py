"""Take any column of an opened table as its label."""

from dataclasses import replace
from functools import partial

import numpy as np

from llmeval.rows.blanks import as_skipped
from llmeval.rows.coded import Coded
from llmeval.rows.coding import values_seen
from llmeval.rows.table import Table
from llmeval.scores.directions import FAILURE_RATE, RESOURCES
from llmeval.scores.schema import is_judge_name


def is_automatic(metric: str) -> bool:
    """Whether a run fills this column, so that no draw for labeling chose its values."""
    return is_judge_name(metric) or metric.casefold() in RESOURCES


def with_metric(table: Table, name: str, by_scorer: bool = False) -> Table:
    """The table with one of its coded metrics as the label, or with FAILURE_RATE."""
    parts = table.parts.map(partial(_with_metric, name, by_scorer or is_automatic(name)))
    seen = np.unique(np.concatenate(parts.collect(lambda part: values_seen(part.rows.labels))))
    return replace(table, parts=parts, labels_seen=seen)


def _with_metric(name: str, automatic: bool, part: Coded) -> Coded:
    nothing = np.zeros(len(part), bool)
    label, failed = (
        (part.failed.astype(float), nothing) if name == FAILURE_RATE else (part.metrics[name], part.failed)
    )
    # Recorded chances are for a column that was drawn, and this one is filled throughout.
    chance = part.rows.label_prob if (np.isnan(label) & ~failed).any() and not automatic else None
    rows = replace(part.rows, label=label, label_prob=chance)
    return replace(part, rows=rows, failed=failed, skipped=nothing, metrics={})


def with_blanks_as_declared(table: Table, column: str, by_scorer: bool) -> Table:
    """The table with its blanks as skipped labels, if the user says so or every row should have a value.

    That is so of a column whose gaps a run has marked, and of a judge's that a check names. It is also so of
    a cost, or of a judge's column in the label's place, that most of some model's rows have.
    """
    blanks = table.count("model", where=lambda part: part.unexplained)
    rows = table.count("model") if blanks else blanks
    mostly_filled = any(2 * blanks[model] < count for model, count in rows.items())
    expected = by_scorer or is_judge_name(column) or (is_automatic(table.metric) and mostly_filled)
    if table.asked.blanks == "skipped" or (expected and table.asked.blanks is None):
        return as_skipped(table, lambda part: ~part.failed, [model for (model,) in blanks])
    return table
