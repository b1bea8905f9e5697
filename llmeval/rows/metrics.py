"""Take any column of an opened table as its label."""

from dataclasses import replace
from functools import partial

import numpy as np

from llmeval.arrays import Bools
from llmeval.rows.absences import with_absences_marked
from llmeval.rows.coded import Coded
from llmeval.rows.coding import values_seen
from llmeval.rows.design import FAILURE_RATE, RESOURCES
from llmeval.rows.stretch import within_labeled_stretch
from llmeval.rows.table import Table
from llmeval.scores.schema import is_judge_name, standard_name


def measuring(opened: Table, name: str) -> Table:
    """The opened table with one of its `metrics` as the label, or with FAILURE_RATE. Call it first.

    The bounds that were given for the label are dropped. A missing value counts as skipped where every
    row should have one: a judge's score, or a cost that most of some model's rows have.
    """
    name = standard_name(name)
    if name == "label":
        return opened
    table = replace(opened, asked=replace(opened.asked, bounds=None))
    if reopen := opened.reopen if name != FAILURE_RATE else None:
        table = reopen(name, table.asked)
    else:
        table = replace(table, parts=opened.parts.map(partial(_with_metric, name)))
    parts = table.parts
    if not any(parts.collect(lambda part: _blanks(part).any())):
        parts = parts.map(lambda part: replace(part, rows=replace(part.rows, label_prob=None)))
    elif is_judge_name(name) or (is_automatic(name) and _is_mostly_filled(table)):
        parts = parts.map(_blanks_as_skipped)
    elif not reopen:
        parts = (table := accounted(table)).parts
    seen = np.unique(np.concatenate(parts.collect(lambda part: values_seen(part.rows.labels))))
    return replace(table, parts=parts, labels_seen=seen, metric=name)


def accounted(table: Table) -> Table:
    """With what the label's blanks show: the values that went missing, and the rows that no draw reached."""
    return within_labeled_stretch(with_absences_marked(table))


def is_automatic(metric: str) -> bool:
    """Whether a run fills this column, so that no draw for labeling chose its values."""
    return is_judge_name(metric) or metric.casefold() in RESOURCES


def _with_metric(name: str, part: Coded) -> Coded:
    nothing = np.zeros(len(part), bool)
    if name == FAILURE_RATE:
        return replace(
            part, rows=replace(part.rows, label=part.failed.astype(float)), failed=nothing, skipped=nothing
        )
    return replace(part, rows=replace(part.rows, label=part.metrics[name]), skipped=nothing)


def _blanks(part: Coded) -> Bools:
    return np.isnan(part.rows.labels) & ~part.failed


def _is_mostly_filled(table: Table) -> bool:
    blanks = table.count("model", where=_blanks)
    return any(2 * blanks[model] < count for model, count in table.count("model").items())


def _blanks_as_skipped(part: Coded) -> Coded:
    return replace(part, rows=replace(part.rows, label_prob=None), skipped=_blanks(part))
