"""The least favourable null that a baseline's rows allow.

Every rate that a bet depends on is put at an exact upper confidence bound, and the bets stay valid below
it. The bounds all hold but with probability `risk`, which the caller takes out of alpha. This is a union
bound, so the baseline and the candidate may answer the same items.
"""

import numpy as np
from scipy.special import betaincinv

from llmeval.arrays import Floats, Ints
from llmeval.betting.shift.counts import Counts
from llmeval.betting.shift.nulls import ConceptShiftNull, LabelShiftNull, share

BOUNDS_SHARE = 0.5  # of alpha
_ALMOST_ONE = 1 - 1e-9


def upper_bound(ones: Ints, rows: Ints, risk: float) -> Floats:
    """Clopper and Pearson's, kept below 1."""
    bound = betaincinv(ones + 1, np.maximum(rows - ones, 1), 1 - risk)
    return np.where(ones < rows, np.minimum(bound, _ALMOST_ONE), _ALMOST_ONE)


def _accuracy_bound(baseline: Counts, risk: float) -> Floats:
    return upper_bound(baseline.by_label[:, 1], baseline.by_label.sum(axis=1), risk)


def bound_concept_shift(baseline: Counts, risk: float, *, overall: bool) -> ConceptShiftNull:
    """Bound each group's accuracy and, for the bets that need it, the `overall` one."""
    each = risk / (baseline.unlabeled.shape[1] + overall)
    accuracy = _accuracy_bound(baseline, each) if overall else np.full(baseline.runs, _ALMOST_ONE)
    return ConceptShiftNull(accuracy, upper_bound(baseline.labeled[:, 1], baseline.labeled_by_x, each), None)


def bound_label_shift(baseline: Counts, risk: float) -> LabelShiftNull:
    """Bound the accuracy, and the rate of the side of a cut in x that goes best with right answers.

    Each side of each cut has one share of the risk. If the side truly favours right answers, it is spent
    on the rate's bound; if not, on mistaking its direction. Without a side whose direction is clear, x is
    left unused.
    """
    runs, values = baseline.unlabeled.shape
    if values == 1:
        return LabelShiftNull(_accuracy_bound(baseline, risk), np.ones((runs, 1)), np.zeros((runs, 1)))
    above = np.arange(values)[:, None] >= np.arange(1, values)
    sides = np.concatenate([above, ~above], axis=1)  # [x, side]
    each = risk / 2 / sides.shape[1]
    accuracy = _accuracy_bound(baseline, risk / 2)

    inside, by_label = baseline.labeled @ sides, baseline.by_label[:, :, None]
    # The direction is clear when the bounds on the side's rate among wrong and right answers do not meet.
    least_if_right = 1 - upper_bound(by_label[:, 1] - inside[:, 1], by_label[:, 1], each / 2)
    clear = least_if_right > upper_bound(inside[:, 0], by_label[:, 0], each / 2)
    rate = upper_bound(baseline.by_x @ sides, baseline.by_x.sum(axis=1, keepdims=True), each)
    # The slope only sizes bets. Its cap keeps the rate below 1 at every accuracy.
    slope = np.diff(share(inside, by_label), axis=1)[:, 0] * clear
    slope = np.minimum(slope, (1 - rate) / (1 - accuracy[:, None]))

    best = np.argmax(slope / np.sqrt(rate * (1 - rate)), axis=1)
    rate, slope = rate[np.arange(runs), best, None], slope[np.arange(runs), best, None]
    side = sides.T[best]
    # Spread evenly within each side, so that only the side matters.
    spread = np.where(side, side.sum(axis=1, keepdims=True), (~side).sum(axis=1, keepdims=True))
    return LabelShiftNull(
        accuracy, np.where(side, rate, 1 - rate) / spread, np.where(side, slope, -slope) / spread
    )
