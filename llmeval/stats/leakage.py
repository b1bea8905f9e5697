"""Find scores that were made with the labels, such as verdicts that reviewers corrected in place.

Such scores are perfect on the labeled rows and as biased as ever on the others, so the labels cannot correct
them. No table can tell them from a judge that is really perfect, so an interval must hold for both.
"""

import numpy as np

from llmeval.arrays import Floats
from llmeval.stats.tails import is_scale

# On fewer labels a good judge is often perfect, and the interval's room for an unseen error is a tenth of
# the range or more. A fine-grained score sorts a few rare labels by chance, so it needs this many of those.
_LEAST_LABELS = 30
# Nearly every honest judge has erred within this many labels, and the others need not be sorted.
_FIRST_LOOK = 256
# Few honest judges equal this share of the labels.
_NEARLY_ALL = 0.98


def copies_labels(score: Floats, label: Floats) -> bool:
    """Whether the scores put the labeled rows in the order of their labels, or its reverse, without error."""
    scored = ~np.isnan(score)
    score, label = score[scored], label[scored]
    if len(label) < _LEAST_LABELS or not all(_in_order(score[:n], label[:n]) for n in (_FIRST_LOOK, None)):
        return False
    counts = np.unique(label, return_counts=True)[1]
    same_values = len(counts) > 1 and len(np.unique(score)) == len(counts)
    return same_values or bool(len(label) - counts.max() >= _LEAST_LABELS)


def nearly_equals_labels(score: Floats, label: Floats) -> bool:
    """Whether the scores equal almost every label, as they would if a few were corrected after the copy."""
    scored = ~np.isnan(score)
    score, label = score[scored], label[scored]
    return len(score) >= _LEAST_LABELS and bool(np.mean(score == label) >= _NEARLY_ALL and np.ptp(score))


def _in_order(score: Floats, label: Floats) -> bool:
    order = np.argsort(score)
    steps = np.diff(label[order])
    one_way = (steps >= 0).all() or (steps <= 0).all()
    return bool(one_way and not steps[np.diff(score[order]) == 0].any())


def surely_overwritten(labeled_scores: Floats, labels: Floats, other_scores: Floats) -> bool:
    """Whether a judge of fine-grained scores has just the labels' few values on the labeled rows."""
    same_values = np.isin(labeled_scores[~np.isnan(labeled_scores)], labels).mean() >= _NEARLY_ALL
    return bool(same_values and is_scale(labels) and not is_scale(other_scores[~np.isnan(other_scores)]))
