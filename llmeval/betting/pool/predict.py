"""Predict each unknown value, and give each unit its chance. Neither can make an answer wrong."""

from typing import Any

import numpy as np

from llmeval.arrays import Floats

# Keeps the logit of a guess of 0 or 1 finite: such a guess is taken to be right 19 times in 20.
_LEAST_GUESS = 0.04
# Precisions of the normal priors on the intercept, on the guess's slope (about 1) and on other slopes.
_INTERCEPT_PRECISION, _GUESS_PRECISION, _FEATURE_PRECISION = 0.5, 4.0, 8.0
# Each fit starts from the last one, which had nearly the same values.
_NEWTON_STEPS = 2
# No step moves a coefficient further, since a full Newton step can overshoot from a poor start.
_LONGEST_STEP = 1.5
# More earlier models than this add little, and a fit takes the square of their number.
_MOST_FEATURES = 100
# Low, middling and high predictions each have their dispersion, which starts at 1 as if after one error.
_BANDS, _PRIOR_ERRORS = 3, 1.0
# Added to each unit's worst error, so that none has a tiny chance and a huge weight in the other direction.
_LEAST_RISK = 0.1


class Logistic:
    """A ridge-logistic regression of one model's values, which starts out believing the `guess`."""

    def __init__(self, guess: Floats, features: Floats) -> None:
        odds = _LEAST_GUESS + (1 - 2 * _LEAST_GUESS) * guess
        logit = np.log(odds / (1 - odds))
        self._own = np.column_stack([np.ones(len(guess)), logit - logit.mean()])
        self._features = features
        self._prior = np.r_[logit.mean(), 1.0, np.zeros(features.shape[1])]
        self._precision = np.r_[
            _INTERCEPT_PRECISION, _GUESS_PRECISION, [_FEATURE_PRECISION] * features.shape[1]
        ]
        self._slopes = self._prior.copy()

    def refit(self, values: Floats) -> Floats:
        """The prediction for every unit, from the `values` that are not NaN."""
        seen = np.flatnonzero(~np.isnan(values))
        x = np.hstack([self._own[seen], self._features[seen]])
        for _ in range(_NEWTON_STEPS):
            fitted = _expit(x @ self._slopes)
            gradient = x.T @ (values[seen] - fitted) - self._precision * (self._slopes - self._prior)
            step = np.linalg.solve((x.T * (fitted * (1 - fitted))) @ x + np.diag(self._precision), gradient)
            self._slopes += step / max(1.0, np.abs(step).max() / _LONGEST_STEP)
        return _expit(self._own @ self._slopes[:2] + self._features @ self._slopes[2:])


def _expit(logit: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(logit / 2)


def filled(columns: Floats, default: float) -> Floats:
    """The columns, with each one's mean in place of NaN, or `default` if it has no number."""
    absent = ~np.isfinite(columns)
    count = (~absent).sum(axis=0)
    means = np.where(count > 0, np.where(absent, 0, columns).sum(axis=0) / count.clip(1), default)
    return np.where(absent, means, columns)


def steering(earlier: Floats) -> dict[str, Any]:
    """The `guess` and `features` of a pool, from earlier models' values: a column each, NaN if unknown."""
    fullest = np.argsort(np.isnan(earlier).sum(axis=0), kind="stable")[:_MOST_FEATURES]
    earlier = filled(earlier[:, fullest[~np.isnan(earlier[:, fullest]).all(axis=0)]], 0.5)
    return {"guess": earlier.mean(axis=1), "features": earlier} if earlier.size else {}


def centred(features: Floats) -> Floats:
    """The features that vary, centred and scaled to a range of 1, so that one prior suits them all."""
    features = filled(features, 0.0)
    features = features[:, np.ptp(features, axis=0) > 0]
    return np.asarray((features - features.mean(axis=0)) / np.ptp(features, axis=0))


def dispersion(predicted: Floats, values: Floats) -> Floats:
    """For each unit, its errors' variance over that of independent 0/1 values. Rows are models.

    Models that err together, and labels on a scale, vary less. Units with a like mean prediction share one.
    """
    band = (predicted.mean(axis=0) * _BANDS).astype(int).clip(max=_BANDS - 1)
    seen = np.flatnonzero(~np.isnan(values).any(axis=0))
    fitted, errors = predicted[:, seen], values[:, seen] - predicted[:, seen]
    found = errors[0] ** 2 if len(errors) == 1 else errors.var(axis=0, ddof=1)
    expected = (fitted * (1 - fitted)).mean(axis=0)
    sums = [
        np.bincount(band[seen], squares, _BANDS) + _PRIOR_ERRORS / len(errors)
        for squares in (found, expected)
    ]
    return np.asarray((sums[0] / sums[1])[band])


def chances(weights: Floats, variance: Floats, risk: Floats, for_risk: float) -> Floats:
    """Neyman allocation, in proportion to weight times standard deviation, above a floor.

    The floor has the share `for_risk` of all chance, in proportion to each unit's worst error, `risk`. It
    bounds the worst z, and so allows high stakes.
    """
    floor, ideal = weights * (risk + _LEAST_RISK), weights * (np.sqrt(variance) + 1e-9)
    floor *= for_risk / floor.sum()
    above = np.maximum(ideal / ideal.sum() - floor, 0)
    return np.asarray(floor + (1 - for_risk) * above / above.sum())
