"""Leave out the end of a file that no label was drawn from, such as rows that arrived after the labeling."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from llmeval.arrays import Bools, Floats
from llmeval.rows.coded import Coded
from llmeval.rows.groups import groups
from llmeval.rows.table import Table
from llmeval.sampling.chances import GAP_LEVEL
from llmeval.sampling.drift import drift_p_value
from llmeval.text import counted

# A stretch with more of its units labeled than this may be a random sample that was moved there.
_SOLID = 0.9
# The share of such files whose other rows are left out all the same, as their scores look different.
_SUSPICION = 0.01
# How far the mix of tasks in the stretch may stray from the file's by chance.
_STANDARD_ERRORS = 4


def within_labeled_stretch(table: Table) -> Table:
    """The judge may err differently on rows outside it, and no label could show that.

    Where their scores differ beyond doubt, the stretch does not stand for the table, and the rows stay so
    that the check of the labels refuses it.
    """
    if not any(column.kind == "judge" for column in table.columns):
        return table
    spans = np.array(table.parts.collect(_labeled_spans))
    first, last = spans[:, 0].min(axis=0), spans[:, 1].max(axis=0)
    outside = partial(_outside, first, last)
    rows, left, units, units_inside = np.sum(table.parts.collect(partial(_counts, outside)), axis=0)
    # The first and the last label leave some rows outside by chance.
    if not units or not left or (units + 1) * math.exp((units - 1) * math.log1p(-left / rows)) > GAP_LEVEL:
        return table
    kept = table.where(lambda part: ~outside(part))
    p_value = min(drift_p_value(group.series) for group in groups(table.answered()[0]))
    if p_value < GAP_LEVEL or (units > _SOLID * units_inside and p_value > _SUSPICION):
        return table
    if any(_mix_differs(table, kept, name) for name in table.levels if name != "model"):
        return table
    note = (
        f"All labels lie in one stretch of the file, so the {counted(int(left), 'row')} outside it are not "
        "counted yet. Label some of those rows, drawn at random."
    )
    return replace(kept, left_out=[*table.left_out, note])


def _mix_differs(table: Table, kept: Table, column: str) -> bool:
    """Whether the file is sorted by `column`, so that its end is no sample of the same traffic."""
    whole, part = table.count(column), kept.count(column)
    seen, share = np.array([part[key] for key in whole]), part.total() / whole.total()
    due = share * np.array(list(whole.values()))
    chi_squared = ((seen - due) ** 2 / (due * (1 - share))).sum()
    return bool(chi_squared > len(whole) + _STANDARD_ERRORS * math.sqrt(2 * len(whole)))


def _labeled_spans(part: Coded) -> Floats:
    """By model, the first and the last place of a label that has no recorded chance."""
    known = part[~np.isnan(part.rows.labels) & (part.rows.label_prob is None)]
    spans = np.full((2, len(part.levels["model"])), [[np.inf], [-np.inf]])
    np.minimum.at(spans[0], known.codes["model"], known.rows.places)
    np.maximum.at(spans[1], known.codes["model"], known.rows.places)
    return spans


def _outside(first: Floats, last: Floats, part: Coded) -> Bools:
    """The rows of the units that lie wholly outside. A model without labels has no say."""
    model, place, unit = part.codes["model"], part.rows.places, part.rows.units
    inside, has_say = (first[model] <= place) & (place <= last[model]), np.isfinite(first)[model]
    return np.asarray((np.bincount(unit, has_say) > 0) & (np.bincount(unit, inside) == 0))[unit]


def _counts(outside: "partial[Bools]", part: Coded) -> list[int]:
    """The rows, those outside, the units with a label, and the units inside."""
    labeled, left = ~np.isnan(part.rows.labels), outside(part)
    return [len(part), int(left.sum()), part.rows[labeled].n_units, part.rows[~left].n_units]
