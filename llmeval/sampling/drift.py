"""Whether it matters where in the file the labels lie."""

import math
from functools import partial

import numpy as np

from llmeval.arrays import Floats
from llmeval.sampling.series import Rows, Series, totals

# Fine enough to tell a labeled segment of the file from the rest, and coarse enough to hold many rows each.
_SEGMENTS = 32
# A file may be sorted by these, and scores differ between them anyway. Only battles have the last two.
_SORT_KEYS = ("task", "model", "opponent")
# Later keys are dropped past this many combinations, which would each hold too few rows.
_MOST_STRATA = 10_000


def drift_p_value(series: Series) -> float:
    """Test that, within tasks and pairs of models, each judge scores labeled segments as it does the rest.

    Position alone says nothing: people sort their labeled rows to the top. All rows of a segment count, not
    only its labeled ones, so this sees a change that the labels are too few to show.
    """
    known = series.core[~np.isnan(series.core.labels)]
    scores = [at for at, column in enumerate(series.columns) if column.kind in ("judge", "gap")]
    if not scores or not len(known):
        return 1.0
    keys: dict[int, int] = {}
    for at, column in enumerate(series.columns):
        if column.name in _SORT_KEYS and 0 < math.prod(keys.values()) * len(column.levels) <= _MOST_STRATA:
            keys[at] = len(column.levels)
    edges = np.quantile(known.places, np.linspace(0, 1, _SEGMENTS + 1), method="lower") - 0.5
    edges[-1] += 1
    # Recorded chances may favour some scores, and those rows may have been moved to the top.
    tally = partial(_sums, edges, scores, keys, known.label_prob is not None)
    count, total, squares = np.sum(series.collect(tally), axis=0)
    labels = np.bincount(np.searchsorted(edges, known.places), minlength=len(edges) + 1)

    usual = total.sum(axis=1, keepdims=True) / count.sum(axis=1, keepdims=True).clip(1)
    excess, size = (total - count * usual).sum(axis=2), count.sum(axis=2)
    variance = (squares - total * usual).sum(axis=(1, 2)) / size.sum(axis=1).clip(1)
    labels = labels * (size > 0)
    lean = labels / labels.sum(axis=1, keepdims=True).clip(1) - size / size.sum(axis=1, keepdims=True).clip(1)
    shift = (lean * excess / size.clip(1)).sum(axis=1) * labels.any(axis=1)
    z = abs(shift) / np.sqrt(variance.clip(0) * (lean**2 / size.clip(1)).sum(axis=1) + 1e-18)
    return len(scores) * series.siblings * math.erfc(z.max() / math.sqrt(2))


def _sums(edges: Floats, scores: list[int], keys: dict[int, int], unlabeled_only: bool, rows: Rows) -> Floats:
    """The units' count, sum and sum of squares, by score, segment and stratum. One row stands for a unit."""
    if rows.unit is not None:
        rows = rows[np.unique(rows.unit, return_index=True)[1]]
    if unlabeled_only:
        rows = rows[np.isnan(rows.labels)]
    cell, n_strata = np.searchsorted(edges, rows.places), math.prod(keys.values())
    for at, size in keys.items():
        cell = cell * size + rows.x[:, at].astype(int)
    sums = np.empty((3, len(scores), (len(edges) + 1) * n_strata))
    for place, values in enumerate(rows.x.T[scores]):
        scored = ~np.isnan(values)
        sums[:, place] = [totals(cell[scored], values[scored] ** power, sums.shape[2]) for power in range(3)]
    return sums.reshape(3, len(scores), -1, n_strata)
