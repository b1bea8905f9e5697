"""Quantiles of a label, from a few labels and many scores."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from llmeval.arrays import Bounds
from llmeval.errors import InputError, require_fraction
from llmeval.stats.mean import Estimate, estimate_series, series_from_arrays
from llmeval.stats.options import Options
from llmeval.text import Displayed


@dataclass(frozen=True, repr=False)
class Quantile(Displayed):
    q: float
    estimate: float
    low: float
    high: float
    alpha: float

    def __str__(self) -> str:
        return (
            f"The {self.q:g} quantile is {self.estimate:.4g}, "
            f"{100 * (1 - self.alpha):g}% interval [{self.low:.4g}, {self.high:.4g}]."
        )


def quantile(
    labels: ArrayLike,
    scores: ArrayLike | None = None,
    unlabeled_scores: ArrayLike | None = None,
    q: float = 0.5,
    alpha: float = 0.05,
    bounds: Bounds | None = None,
    *,
    label_prob: ArrayLike | None = None,
    seed: int = 0,
) -> Quantile:
    """Solve F(t) = q, where F(t) is the `mean` of the label 1(label ≤ t).

    The interval holds each t at which F(t) = q is not rejected. Where the labels are too few to close an
    end, that end is the bound, or infinite.

    >>> print(quantile(range(1, 102), q=0.5))
    The 0.5 quantile is 51, 95% interval [41, 61].
    """
    require_fraction("q", q)
    series = series_from_arrays(labels, scores, unlabeled_scores, label_prob=label_prob, presort=True)
    label, options = series.core.labels, Options(alpha=alpha, bounds=bounds, seed=seed)
    if not len(label):
        raise InputError("labels is empty. Label some rows, drawn at random.")
    least, most = options.for_labels(label.min(), label.max()).bounds or (-math.inf, math.inf)
    values = [least, *np.unique(label).tolist(), most]

    @cache
    def share_up_to(place: int) -> Estimate:
        below = (label <= values[place]) if place else np.zeros(len(label))
        core = replace(series.core, label=below.astype(float))
        return estimate_series(replace(series, core=core), replace(options, bounds=(0.0, 1.0)))

    def first_reaching(field: str, start: int, stop: int) -> int:
        return bisect_left(
            range(stop), q - 1e-12, start, key=lambda place: getattr(share_up_to(place), field)
        )

    last = len(values) - 1
    middle = first_reaching("estimate", 1, last - 1)
    low, high = first_reaching("high", 0, middle), first_reaching("low", middle, last)
    return Quantile(q, values[middle], values[low], values[high], alpha)
