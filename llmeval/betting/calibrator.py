"""Predict a label from judges' scores, and how far off that prediction tends to be.

A poor prediction costs labels but never validity, so this favours speed and restraint: an additive,
piecewise-linear ridge fit whose penalty maximises the marginal likelihood, and may remove the judges.
"""

import math

import numpy as np

from llmeval.arrays import Bounds, Floats

_PENALTIES = np.append(0.03 * 2.5 ** np.arange(12), 1e12)
_FEWEST_LABELS = 4
_FEW_VALUES = 5
_MOST_LABELS = 20_000
_GROWTH = 1.25


def next_refit(n_labels: int) -> int:
    """Refits come at growing intervals, so that all together cost a few times the last."""
    return max(n_labels + _FEWEST_LABELS, math.ceil(n_labels * _GROWTH))


def _knots(scores: Floats, n_pieces: int) -> Floats:
    known = np.sort(scores[~np.isnan(scores)])
    distinct = np.unique(known)
    if len(distinct) <= _FEW_VALUES:
        return distinct
    # The ends stop short of the extremes, so that a wild score counts as a merely high one.
    knots = np.unique(known[np.linspace(0.02 * len(known), 0.98 * len(known) - 1, n_pieces + 1).astype(int)])
    return knots if len(knots) > 1 else distinct[[0, -1]]


def _ridge(centred: Floats, eigenvalues: Floats, vectors: Floats, target: Floats) -> Floats:
    target = target - target.mean()
    along = vectors.T @ (centred.T @ target)
    shifted = eigenvalues + _PENALTIES[:, None]
    unexplained = np.maximum(target @ target - (along**2 / shifted).sum(axis=1), 1e-12)
    cost = (len(target) - 1) * np.log(unexplained) + np.log(shifted / _PENALTIES[:, None]).sum(axis=1)
    cost[-1] -= 2  # The judges must earn their place.
    return np.asarray(vectors @ (along / shifted[cost.argmin()]))


class Calibrator:
    """Fitted on `scores` (a row for each label, NaN where a judge failed) and `values` within `limits`.

    >>> scores = np.tile([[-40.0], [75.0], [np.nan]], (50, 1))
    >>> Calibrator(scores, np.tile([0.0, 1.0, 0.5], 50), (0, 1)).predict(scores[:3]).round(2).tolist()
    [0.0, 1.0, 0.5]
    """

    def __init__(self, scores: Floats, values: Floats, limits: Bounds) -> None:
        scores, values = scores[-_MOST_LABELS:], values[-_MOST_LABELS:]
        self._limits = limits
        self._knots: list[Floats] = []
        self._level, self._variance = sum(limits) / 2, 1.0
        self._slopes = self._variance_slopes = np.empty(0)
        self._least_variance = 0.0
        if len(values) < _FEWEST_LABELS:
            return
        n_pieces = min(2 + len(values) // (100 * max(scores.shape[1], 1)), 6)
        self._knots = [_knots(column, n_pieces) for column in scores.T]
        basis = self._basis(scores)
        centre = basis.mean(axis=0)
        centred = basis - centre
        eigenvalues, vectors = np.linalg.eigh(centred.T @ centred)
        eigenvalues = np.maximum(eigenvalues, 0)
        self._slopes = _ridge(centred, eigenvalues, vectors, values)
        self._level = float(values.mean() - centre @ self._slopes)
        errors = (values - self._level - basis @ self._slopes) ** 2
        self._variance_slopes = _ridge(centred, eigenvalues, vectors, errors)
        self._variance = float(errors.mean() - centre @ self._variance_slopes)
        # No kind of item is taken to be surer than so few labels can show.
        self._least_variance = 1 / len(values)

    def _basis(self, scores: Floats) -> Floats:
        """For each judge, a ramp between each two knots and a flag for failure."""
        columns = [np.empty((len(scores), 0))]
        for column, knots in zip(scores.T, self._knots, strict=False):
            failed = np.isnan(column)[:, None]
            ramps = np.clip((column[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
            columns += [np.where(failed, 0.5, ramps), failed]
        return np.concatenate(columns, axis=1)

    def _apply(self, scores: Floats, slopes: Floats) -> Floats:
        chunks = range(0, max(len(scores), 1), _MOST_LABELS)
        return np.concatenate([self._basis(scores[at : at + _MOST_LABELS]) @ slopes for at in chunks])

    def predict(self, scores: Floats) -> Floats:
        return np.clip(self._level + self._apply(scores, self._slopes), *self._limits)

    def spread(self, scores: Floats) -> Floats:
        """The predicted root mean square error of `predict`."""
        variance = self._variance + self._apply(scores, self._variance_slopes)
        return np.sqrt(np.maximum(variance, 0) + self._least_variance)


def pair_scores(baseline: Floats, candidate: Floats) -> Floats:
    """The scores from which a paired difference is predicted: each model's, and their differences."""
    return np.concatenate([baseline, candidate, candidate - baseline], axis=1)
