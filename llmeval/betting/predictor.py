"""Predict a label from judges' scores, and how far off that prediction tends to be.

A poor prediction costs labels but never validity, so this favours speed and restraint: an additive,
piecewise-linear ridge fit whose penalty maximises the marginal likelihood, and may remove the judges.
"""

import math
from itertools import pairwise

import numpy as np

from llmeval.arrays import Bounds, Floats

_PENALTIES = np.append(0.03 * 2.5 ** np.arange(12), 1e12)  # From almost none to one that removes the judges.
_COST_OF_JUDGES = 2  # They must raise twice the log likelihood by this much, as a parameter must under AIC.
_FEWEST_LABELS = 4  # Fewer new ones would hardly change a fit.
_GROWTH = 1.35  # Labels between refits grow by this factor, so all fits cost about four times the last.
_MOST_LABELS = 20_000  # Only the latest are fitted, since more would barely improve so small a model.
_FEW_VALUES = 5  # A rating scale with no more values than this gets a knot at each.
_LABELS_PER_PIECE = 100  # A judge starts with two linear pieces, and needs this many labels for each more.
_MOST_PIECES = 6  # Enough to follow an S-shaped curve.
_TRIMMED = 0.02  # The outer knots leave out this share, so that a wild score counts as a merely high one.
_CHUNK = 8192  # Rows predicted at a time, so that their basis stays in the processor's cache.


def next_refit(n_labels: int) -> int:
    """The number of labels at the next refit.

    The intervals grow, so that all refits cost a few times the last.
    """
    return max(n_labels + _FEWEST_LABELS, math.ceil(n_labels * _GROWTH))


def _knots(ordered: Floats, n_pieces: int) -> list[float]:
    known = ordered[~np.isnan(ordered)]
    distinct = [*known[:-1][known[:-1] != known[1:]][:_FEW_VALUES].tolist(), *known[-1:].tolist()]
    if len(distinct) <= _FEW_VALUES:
        return distinct
    places = np.linspace(_TRIMMED * len(known), (1 - _TRIMMED) * len(known) - 1, n_pieces + 1).astype(int)
    knots = sorted(set(known[places].tolist()))
    return knots if len(knots) > 1 else [distinct[0], distinct[-1]]


class LabelPredictor:
    """Fitted on `scores` (a row for each label, NaN where a judge failed) and `values` within `limits`.

    >>> scores = np.tile([[-40.0], [75.0], [np.nan]], (50, 1))
    >>> LabelPredictor(scores, np.tile([0.0, 1.0, 0.5], 50), (0, 1)).predict(scores[:3]).round(2).tolist()
    [0.0, 1.0, 0.5]
    """

    def __init__(self, scores: Floats, values: Floats, limits: Bounds) -> None:
        scores, values = scores[-_MOST_LABELS:], values[-_MOST_LABELS:]
        if not len(values):
            scores, values = np.zeros((1, scores.shape[1])), np.array([sum(limits) / 2])
        self._limits, self._values = limits, values
        n_pieces = min(2 + len(values) // (_LABELS_PER_PIECE * max(scores.shape[1], 1)), _MOST_PIECES)
        ramps = [
            (judge, low, high - low)
            for judge, column in enumerate(np.sort(scores, axis=0).T)
            for low, high in pairwise(_knots(column, n_pieces))
        ]
        judges, self._starts, self._lengths = np.reshape(ramps, (-1, 3)).T[..., None]
        self._judges, self._fallible = judges[:, 0].astype(int), np.isnan(scores).any(axis=0)
        basis = self._basis(scores)
        self._centre = basis.mean(axis=1)
        self._centred = basis - self._centre[:, None]
        self._eigenvalues, self._vectors = np.linalg.eigh(self._centred @ self._centred.T)
        self._slopes = self._ridge(values)

    def _basis(self, scores: Floats) -> Floats:
        """A row for each ramp between two knots of a judge, and one for each judge's failure."""
        ramps = np.minimum(np.maximum((scores.T[self._judges] - self._starts) / self._lengths, 0), 1)
        ramps[np.isnan(ramps)] = 0.5
        return np.concatenate([ramps, np.isnan(scores.T[self._fallible])])

    def _ridge(self, target: Floats) -> Floats:
        target = target - target.mean()
        along = self._vectors.T @ (self._centred @ target)
        shifted = np.maximum(self._eigenvalues, 0) + _PENALTIES[:, None]
        unexplained = np.maximum(target @ target - (along**2 / shifted).sum(axis=1), 1e-12)
        cost = (len(target) - 1) * np.log(unexplained) + np.log(shifted / _PENALTIES[:, None]).sum(axis=1)
        cost[-1] -= _COST_OF_JUDGES
        return np.asarray(self._vectors @ (along / shifted[cost.argmin()]))

    def _apply(self, scores: Floats, slopes: Floats) -> Floats:
        chunks = (scores[start : start + _CHUNK] for start in range(0, max(len(scores), 1), _CHUNK))
        return np.asarray(
            np.concatenate([slopes @ self._basis(chunk) for chunk in chunks]) - slopes @ self._centre
        )

    def predict(self, scores: Floats) -> Floats:
        return np.asarray(np.clip(self._values.mean() + self._apply(scores, self._slopes), *self._limits))

    def spread(self, scores: Floats) -> Floats:
        """The predicted root mean square error of `predict`, and never less than so few labels can show."""
        errors = (self._values - self._values.mean() - self._slopes @ self._centred) ** 2
        variance = errors.mean() + self._apply(scores, self._ridge(errors))
        return np.asarray(np.sqrt(np.maximum(variance, 0) + 1 / len(errors)))


def pair_scores(baseline: Floats, candidate: Floats) -> Floats:
    """The scores from which a paired difference is predicted: each model's, and their differences."""
    return np.concatenate([baseline, candidate, candidate - baseline], axis=1)
