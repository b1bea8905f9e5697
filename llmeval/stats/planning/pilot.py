"""The figures that a plan rests on: measured on a pilot, or assumed."""

import math
from dataclasses import replace

import numpy as np

from llmeval.arrays import Floats
from llmeval.sampling.series import Rows, totals, weighted_mean
from llmeval.stats.calibration.calibrator import Calibration
from llmeval.stats.estimator import FITTED_PARAMETERS, Fit
from llmeval.stats.interval import size_biased_mean
from llmeval.stats.planning.sizing import Figures, Noise

# Until this many pairs of labels in a unit say otherwise, their residuals are taken to correlate at a half.
_PRIOR_PAIRS = 10
# With fewer units labeled in both series, their correlation is mostly noise and is taken as 0.
_LEAST_SHARED = 10
# Most pilots see fewer rare errors than their share. This much of one more makes the median plan right.
_UNSEEN_ERRORS = 1 / 3


def _calibration(fit: Fit) -> Calibration:
    """The calibration that a larger table would use, even if a fully labeled pilot needed no judge."""
    return fit.calibrator.select() if fit.series.predictive and not fit.n_unlabeled else fit.calibration


def _residuals(fit: Fit, prediction: Floats | float) -> Floats:
    known = fit.calibrator.rows
    return known.labels - prediction - weighted_mean(known.labels - prediction, known.weights)


def _noise(fit: Fit, prediction: Floats | float) -> tuple[Noise, float]:
    """The noise that uniform labels would find, however the pilot's were drawn, and its relative error."""
    known, weight = fit.calibrator.rows, fit.series.core.weights[fit.labeled]
    shares = known.weights / weight
    shares /= shares.sum()
    residuals = _residuals(fit, prediction)
    values = residuals * weight / (shares @ weight)
    variance = float(shares @ values**2)
    low, high = fit.calibrator.options.bounds or (known.labels.min(), known.labels.max())
    within = (known.labels - residuals).clip(low, high)
    down, up = (size_biased_mean(side, shares) for side in (within - low, high - within))
    unseen = _UNSEEN_ERRORS * max(down, up) ** 2 / len(values)
    error = 1.0 if variance < unseen else math.sqrt(shares**2 @ (values**2 / variance - 1) ** 2)
    order = np.argsort(values)
    return Noise(variance + unseen, values[order], shares[order], (down, up)), error


def measured(fit: Fit) -> Figures:
    calibration, known = _calibration(fit), fit.calibrator.rows
    alone, error = _noise(fit, 0.0)
    judged = None
    if not calibration.constant:
        held_out, error = _noise(fit, calibration.held_out())
        # Fitting adds as much to the error on unseen labels as it takes from the error on seen ones.
        excess = max(held_out.variance - _noise(fit, calibration.predict(known.x))[0].variance, 0.0) / 2
        variance = min(held_out.variance - excess, alone.variance)
        judged = replace(held_out, variance=variance, fitting=excess * len(known))
    return Figures(alone, judged, alone.variance + _within_units(fit, calibration), error)


def _within_units(fit: Fit, calibration: Calibration) -> float:
    """What the likeness of the rows in a unit adds to the variance, per row."""

    def across(rows: Rows, values: Floats) -> float:
        """The sum of the products of two different rows of one unit."""
        sums = rows.by_unit(values)
        return float(sums @ sums - values @ values)

    predict, estimate = calibration.predict, fit.estimate

    def sums(rows: Rows) -> tuple[float, ...]:
        alike = 0.0
        if rows.unit is not None and len(rows):
            alike = across(rows, rows.weights * (predict(rows.x) - estimate))
        return alike, across(rows, rows.weights), rows.weights.sum(), len(rows)

    alike, pairs, mass, count = np.sum(fit.series.collect(sums), axis=0)
    known, residuals = fit.calibrator.rows, _residuals(fit, calibration.held_out())
    prior = _PRIOR_PAIRS * weighted_mean(residuals**2, known.weights) / 2
    covariance = (across(known, residuals) + prior) / (across(known, np.ones(len(known))) + _PRIOR_PAIRS)
    return float(max(alike + pairs * max(covariance, 0.0), 0.0) * count / mass**2)


def measured_apart(fits: list[Fit]) -> Figures:
    """The figures for the difference of two series that number their units alike.

    Their correlation comes from the units that are labeled in both.
    """
    first, second = map(measured, fits)
    units = [fit.series.core.units[fit.labeled] for fit in fits]
    shared = np.intersect1d(units[0], units[1])

    def correlation(predictions: list[Floats | float]) -> float:
        if len(shared) < _LEAST_SHARED:
            return 0.0
        a, b = (
            totals(unit, _residuals(fit, prediction))[shared] / np.bincount(unit)[shared]
            for fit, unit, prediction in zip(fits, units, predictions, strict=True)
        )
        return float(a @ b / (math.sqrt((a @ a) * (b @ b)) or 1))

    def of_difference(a: float, b: float, likeness: float) -> float:
        return max(a + b - 2 * likeness * math.sqrt(a * b), 0.0)

    def joined(a: Noise, b: Noise, likeness: float) -> Noise:
        # Only a unit that is labeled in both can be wrong in both at once.
        largest = sum(a.max_residual + b.max_residual) / (2 if len(shared) >= _LEAST_SHARED else 4)
        variance = max(
            of_difference(a.variance, b.variance, likeness), _UNSEEN_ERRORS * largest**2 / len(units[0])
        )
        return Noise(variance, max_residual=(largest, largest), fitting=a.fitting + b.fitting)

    likeness = correlation([0.0, 0.0])
    alone, judged = joined(first.alone, second.alone, likeness), None
    if first.judged or second.judged:
        left = correlation([_calibration(fit).held_out() for fit in fits])
        judged = joined(first.judged or first.alone, second.judged or second.alone, left)
        judged = replace(judged, variance=min(judged.variance, alone.variance))
    full = max(of_difference(first.full, second.full, likeness), alone.variance)
    return Figures(alone, judged, full, max(first.error, second.error))


def assumed_accuracy(p: float, correlation: float) -> Figures:
    """The figures for 0/1 labels, and a 0/1 judge that accepts as many responses as are right."""
    alone = Noise(p * (1 - p), np.array([-p, 1 - p]), np.array([1 - p, p]), (p, 1 - p))
    prediction, share = p + correlation * np.array([1 - p, -p]), np.array([p, 1 - p])
    down, up = (size_biased_mean(side, share) for side in (prediction, 1 - prediction))
    values, shares = np.r_[-prediction, 1 - prediction], np.r_[share * (1 - prediction), share * prediction]
    return _assumed(alone, correlation, values, shares, (down, up))


def assumed_disagreement(share: float, gap: float, correlation: float) -> Figures:
    """The figures for two models' 0/1 labels, which differ on a `share` of the items."""
    values, left = np.array([-1.0, 0.0, 1.0]), share * (1 - correlation**2)
    alone = Noise(share - gap**2, values, np.array([share / 2, 1 - share, share / 2]), (1.0, 1.0))
    return _assumed(alone, correlation, values, np.array([left / 2, 1 - left, left / 2]), alone.max_residual)


def assumed_sd(sd: float, correlation: float) -> Figures:
    alone = Noise(sd**2)
    return _assumed(alone, correlation, alone.values, alone.shares, alone.max_residual)


def _assumed(
    alone: Noise, correlation: float, values: Floats, shares: Floats, max_residual: tuple[float, float]
) -> Figures:
    variance = alone.variance * (1 - correlation**2)
    order = np.argsort(values)
    judged = Noise(variance, values[order], shares[order], max_residual, fitting=FITTED_PARAMETERS * variance)
    return Figures(alone, judged if correlation else None, alone.variance)
