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
    """The result of `llmeval.quantile`: a quantile of the label with its confidence interval.

    Attributes
    ----------
    q : float
        The share of labels that lie at or below the quantile.
    estimate : float
        The smallest label seen at which the estimated share reaches `q`.
    low, high : float
        The interval's ends. Where the labels are too few to close one, it is the bound, or infinite.
    alpha : float
        The chance that an interval made in this way leaves out the true quantile.
    """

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
    """Estimate a quantile of the label, with a confidence interval, from a few labels and many scores.

    Parameters
    ----------
    labels : array_like of shape (n,)
        The trusted labels, of rows that were drawn at random. With scores, at least 10 are needed.
    scores : array_like of shape (n,) or (n, k), optional
        The same rows' scores, on any scale: a column for each judge, with NaN where a judge failed.
    unlabeled_scores : array_like of shape (N,) or (N, k), optional
        The scores of the rows that have no label. Without them, the labels are used alone.
    q : float, default 0.5
        Which quantile, between 0 and 1: 0.5 is the median, and 0.95 the 95th percentile.
    alpha : float, default 0.05
        The chance that the interval leaves out the true quantile.
    bounds : (float, float), optional
        The lowest and highest possible label. By default (0, 1) if all labels lie there, else unknown.
    label_prob : array_like of shape (n,), optional
        Each labeled row's chance of having been drawn, in (0, 1]. Labels are weighted by its inverse.
    seed : int, default 0
        Fixes the folds of the cross-validation.

    Returns
    -------
    Quantile
        With the fields `q`, `estimate`, `low`, `high` and `alpha`. Where the labels are too few to close an
        end, that end is the bound, or infinite.

    Raises
    ------
    InputError
        If `q` is not between 0 and 1, and wherever `mean` would.

    Notes
    -----
    Let F(t) be the `mean` of the 0/1 label 1(label ≤ t). The estimate is the smallest t with F(t) ≥ q, and
    the interval holds each t at which F(t) = q is not rejected [1]_.

    References
    ----------
    .. [1] Angelopoulos et al., "Prediction-Powered Inference", Science, 2023, doi:10.1126/science.adi6000.

    Examples
    --------
    >>> print(quantile(range(1, 102), q=0.5))
    The 0.5 quantile is 51, 95% interval [41, 61].
    """
    require_fraction("q", q)
    series = series_from_arrays(labels, scores, unlabeled_scores, label_prob=label_prob, presort=True)
    label, options = series.core.labels, Options(alpha=alpha, bounds=bounds, seed=seed)
    if not len(label):
        raise InputError("labels is empty. Label some rows, drawn at random.")
    least, most = options.for_labels(label).bounds or (-math.inf, math.inf)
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
