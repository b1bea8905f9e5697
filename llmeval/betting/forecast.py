"""Predict the unlabeled rows, and how far off each prediction may be: where a label is worth most.

`select` and the live experiment both draw by this rule.
"""

import numpy as np

from llmeval.arrays import Bounds, Floats
from llmeval.betting.predictor import LabelPredictor

DIFFERENCE = (-1.0, 1.0)
FEWEST_LABELS = 10  # With fewer, a fit predicts worse than the judges' raw scores.
# Errors are rare, so their pattern shows late. Until then, a prior stands in that counts as this many labels.
_PRIOR_LABELS = 100
# In the prior, items that are predicted to tie have the variance of this much of a gap, and a label that is
# predicted at an end of its range has the variance of one error in a hundred.
_TIE_FLOOR, _END_FLOOR = 0.1, 0.01


def first_guess(scores: Floats) -> Floats:
    """Each row's prediction before there are labels.

    It goes half way with the judges, which has most of a good one's gain at little risk.
    """
    low, high = np.fmin.reduce(scores, axis=0), np.fmax.reduce(scores, axis=0)
    centred = np.nan_to_num((scores - low) / np.where(high > low, high - low, np.nan) - 0.5)
    return np.asarray(0.5 + centred.sum(axis=1) / max(2 * scores.shape[1], 1))


def forecast(
    scores: Floats, guess: Floats, past_scores: Floats, past_values: Floats, limits: Bounds
) -> tuple[Floats, Floats]:
    """Each row's predicted value, and a multiple of that prediction's root mean square error.

    `limits` are DIFFERENCE for the gaps between two models' labels, and else one apart. `guess` is the
    prediction until there are labels. Past values may be NaN.

    >>> scores = np.array([[0.0], [1.0]])
    >>> spread = forecast(scores, scores[:, 0] / 2, scores[:0], np.empty(0), DIFFERENCE)[1]
    >>> round(float(spread[1] / spread[0]), 2)
    2.45
    """
    known = ~np.isnan(past_values)
    prediction, variance, prior = guess, np.ones(len(scores)), np.ones(len(scores))
    if known.sum() >= FEWEST_LABELS:
        predictor = LabelPredictor(past_scores[known], past_values[known], limits)
        prediction, variance = predictor.predict(scores), predictor.spread(scores) ** 2
        prior = _between_ends(prediction - limits[0], past_values[known] - limits[0])
    if limits == DIFFERENCE:  # Expect errors where the models seem to differ.
        prior = np.abs(prediction) + _TIE_FLOOR
    return prediction, np.sqrt(
        known.sum() * variance + _PRIOR_LABELS * variance.mean() * prior / prior.mean()
    )


def _between_ends(prediction: Floats, labels: Floats) -> Floats:
    """The variance of each label with the prediction p: p(1 - p) for 0/1 labels, and flatter for ratings."""
    most = prediction * (1 - prediction)
    at_ends = max(1 - np.mean(labels * (1 - labels)) / max(most.mean(), 1e-12), 0.0)
    return np.asarray(at_ends * most + (1 - at_ends) * most.mean() + _END_FLOOR)
