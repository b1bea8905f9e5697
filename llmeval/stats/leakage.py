"""Find scores that were made with the labels, such as verdicts that reviewers corrected in place.

Such scores are perfect on the labeled rows and as biased as ever on the others, so the labels cannot correct
them. No table can tell them from a judge that is really perfect, so both are set aside.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from llmeval.arrays import Bools, Floats
from llmeval.sampling.series import Rows, Series
from llmeval.stats.tails import is_scale

# On fewer labels a good judge is often perfect, and the interval's room for an unseen error is a tenth of
# the range or more. A fine-grained score sorts a few rare labels by chance, so it needs this many of those.
_LEAST_LABELS = 30
# Nearly every honest judge has erred within this many labels, and the others need not be sorted.
_FIRST_LOOK = 256
# A few labels may have been corrected after they were copied. Few honest judges equal this share of them,
# and of those one in a hundred is this many standard errors from its scores on the other rows.
_NEARLY_ALL, _APART = 0.98, 2.5


def copies_labels(score: Floats, label: Floats) -> bool:
    """Whether the scores put the labeled rows in the order of their labels, or its reverse, without error."""
    scored = ~np.isnan(score)
    score, label = score[scored], label[scored]
    if len(label) < _LEAST_LABELS or not all(_in_order(score[:n], label[:n]) for n in (_FIRST_LOOK, None)):
        return False
    counts = np.unique(label, return_counts=True)[1]
    same_values = len(counts) > 1 and len(np.unique(score)) == len(counts)
    return same_values or bool(len(label) - counts.max() >= _LEAST_LABELS)


def nearly_copies_labels(score: Floats, label: Floats, weight: Floats, sums: Callable[[], Floats]) -> bool:
    """Whether the scores equal almost every label, and yet are unlike those of all rows.

    `sums` gives the total and the number of all rows' scores, which takes a pass over the table.
    """
    scored = ~np.isnan(score)
    score, label, weight = score[scored], label[scored], weight[scored]
    if len(score) < _LEAST_LABELS or np.mean(score == label) < _NEARLY_ALL or not np.ptp(score):
        return False
    total, count = sums()
    gaps = weight * (score - total / count)
    return bool(count > len(score) and gaps.sum() ** 2 > _APART**2 * (1 - len(score) / count) * (gaps @ gaps))


def _in_order(score: Floats, label: Floats) -> bool:
    order = np.argsort(score)
    steps = np.diff(label[order])
    one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(one_way and not steps[np.diff(score[order]) == 0].any())


def surely_overwritten(series: Series) -> bool:
    """Whether a judge of fine-grained scores has just the labels' few values on the labeled rows."""
    known = series.core[~np.isnan(series.core.labels)]
    if not is_scale(known.labels):
        return False
    few = [at for at, score in enumerate(known.x.T) if is_scale(score) and copies_labels(score, known.labels)]
    return not all(series.collect(lambda rows: all(is_scale(rows.x[:, at]) for at in few)))


def set_aside(series: Series, copied: Bools) -> Series:
    """The series without the `copied` columns. It keeps the whole as `doubted`."""
    if not copied.any():
        return series

    def without(rows: Rows) -> Rows:
        return replace(rows, x=rows.x[:, ~copied])

    columns = tuple(column for column, dropped in zip(series.columns, copied, strict=True) if not dropped)
    core, rest = without(series.core), series.rest.map(without)
    return replace(series, core=core, rest=rest, columns=columns, doubted=series)


def copy_note(judge: str) -> str:
    return (
        f"{judge} matches every label or nearly, as it would if the labels had been written over its scores, "
        "so it does not narrow the interval. Restore the scores that it gave, or remove its column."
    )
