"""Measures of a judge against the labeled rows. Scores may be NaN; weights make the rows stand for all."""

import math
from collections.abc import Sequence

import numpy as np

from llmeval.arrays import Bools, Bounds, Floats
from llmeval.sampling.series import Rows, totals, weighted_mean

# Deciles, as is usual in a reliability diagram.
_BINS = 10
# Judges tie if their variances lie within this many standard errors, or this share, of each other.
_TIE_ERRORS, _TIE_SHARE = 2.0, 0.05


def ties_with_best(blocks: Sequence[Floats]) -> tuple[Floats, Bools]:
    """Each judge's mean variance over the models, and whether the labels cannot tell it from the least.

    A block is one model's: a row for each judge, holding each labeled unit's part of that judge's variance.
    """
    means = np.mean([block.sum(axis=1) for block in blocks], axis=0)
    best = means.argmin()
    noise = np.sqrt(sum(block.shape[1] * (block - block[best]).var(axis=1) for block in blocks)) / len(blocks)
    return means, means - means[best] <= np.maximum(_TIE_ERRORS * noise, _TIE_SHARE * means[best])


def error_rates(score: Floats, label: Floats, weight: Floats, bounds: Bounds) -> dict[str, float]:
    """The judge's agreement, and its rates of false passes and fails.

    Above the scale's middle is a pass, below it a fail, and on it a tie.
    """
    middle, scored = sum(bounds) / 2, ~np.isnan(score)
    verdict, truth = np.sign(score - middle), np.sign(label - middle)

    def share(events: Bools, among: Bools) -> float:
        return weighted_mean(events[among].astype(float), weight[among]) if among.any() else math.nan

    return {
        "agreement": share(verdict == truth, scored),
        "false_accept_rate": share(verdict > 0, scored & (truth < 0)),
        "false_reject_rate": share(verdict < 0, scored & (truth > 0)),
    }


def calibration_slope(calibrated: Floats, rows: Rows) -> dict[str, float]:
    """The slope of the label on the calibrated score, with its sandwich standard error."""
    if np.ptp(calibrated) == 0:
        return {}
    weight = rows.weights
    spread, label = (values - weighted_mean(values, weight) for values in (calibrated, rows.labels))
    leverage = weight * spread / ((weight * spread) @ spread)
    slope = float(leverage @ label)
    return {
        "slope": slope,
        "slope_se": float(np.linalg.norm(rows.by_unit(leverage * (label - slope * spread)))),
    }


def calibration_curve(
    score: Floats, calibrated: Floats, label: Floats, weight: Floats
) -> list[dict[str, float]]:
    """Means in up to ten bins of about equal size. Equal scores share a bin."""
    scored = ~np.isnan(score)
    values, place, counts = np.unique(score[scored], return_inverse=True, return_counts=True)
    if len(values) > _BINS:
        place = np.unique((counts.cumsum() - counts) * _BINS // counts.sum(), return_inverse=True)[1][place]
    mass = totals(place, weight[scored])
    means = {
        name: totals(place, (weight * column)[scored]) / mass
        for name, column in {"score": score, "calibrated": calibrated, "label": label}.items()
    }
    return [
        {"count": int(count), **{name: float(column[index]) for name, column in means.items()}}
        for index, count in enumerate(np.bincount(place))
    ]
