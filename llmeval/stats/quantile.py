"""Quantiles of a label, from a few labels and many scores."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from llmeval.arrays import Bounds, Floats
from llmeval.errors import InputError, require_fraction
from llmeval.sampling.series import Rows
from llmeval.stats.mean import Estimate, estimate_series, series_from_arrays
from llmeval.stats.options import Options
from llmeval.text import Displayed

# The correlation of two quantiles is learnt from the rows beyond them. It is taken as if this many of those
# disagreed, which matters only where they are few.
_DOUBTED_ROWS = 2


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


def quantile_change(
    old: Rows, new: Rows, q: float, options: Options, relative: bool = False
) -> tuple[float, float, float]:
    """The `q` quantile of `new` less that of `old`, or their ratio less 1: (estimate, low, high).

    The rows are labeled, weigh 1 in all, and number their units alike. Each quantile's interval is a pair of
    order statistics, and the two are joined by recovering variances from their ends (MOVER), on a log scale
    for a ratio.
    """
    size = max(int(rows.units.max()) for rows in (old, new)) + 1
    a, b = (_Ranked.of(rows, q, options, size) for rows in (old, new))
    spread = math.sqrt((a.influence @ a.influence) * (b.influence @ b.influence))
    correlation = float(a.influence @ b.influence) / spread if spread else 0.0
    if correlation > 0:
        correlation *= min(a.smoothness, b.smoothness)
    ends = np.array([a.ends, b.ends])
    if relative and not (ends[:, 1] > 0).all():
        raise InputError(f"The {q:g} quantile is not above 0, so give the margin as a number, not a share.")
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = np.log(ends.clip(0)) if relative else ends
        (old_down, old_up), (new_down, new_up) = np.nan_to_num(np.diff(ends), nan=np.inf, posinf=np.inf)
        change = ends[1, 1] - ends[0, 1]

    def reach(one: float, other: float) -> float:
        if math.inf in (one, other):
            return math.inf
        return math.sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0.0))

    if math.isfinite(change):
        found = np.array([change, change - reach(new_down, old_up), change + reach(new_up, old_down)])
    else:
        found = np.array([math.nan, -math.inf, math.inf])
    estimate, low, high = (np.expm1(found) if relative else found).tolist()
    return estimate, low, high


@dataclass(frozen=True)
class _Ranked:
    """One quantile: its `ends` (low, estimate, high), and each unit's influence on the share below it.

    `smoothness` falls from 1 to 0 as the rows near it become too few, or too tied, to show a correlation.
    """

    ends: tuple[float, float, float]
    influence: Floats
    smoothness: float

    @classmethod
    def of(cls, rows: Rows, q: float, options: Options, size: int) -> "_Ranked":
        label, weight = rows.labels, rows.weights
        if np.ptp(weight):
            order = np.argsort(label)
            values, reached = label[order], np.cumsum(weight[order])
        else:
            values, reached = np.sort(label), np.arange(1, len(label) + 1) / len(label)

        def at(share: float) -> float:
            return float(values[min(np.searchsorted(reached, share - 1e-9), len(values) - 1)])

        middle = at(q)
        below, equal = label < middle, label == middle
        tied = float(weight @ equal)
        # Tied rows count as partly below, so that the share below is exactly q.
        excess = below + equal * ((q - weight @ below) / tied) - q
        influence = rows.by_unit(weight * excess, size)
        # The number of independent rows of equal weight that would be as precise.
        worth = 1 / float(weight @ weight)
        variance = float(influence @ influence)
        if variance > 1e-18:
            worth = min(worth, float(weight @ excess**2) / variance)
        else:
            mass = rows.by_unit(weight)
            worth = 1 / float(mass @ mass)
        n = max(int(worth + 1e-6), 1)
        least, most = options.bounds or (-math.inf, math.inf)
        first, last = _rank_below(n, q, options.tail), n + 1 - _rank_below(n, 1 - q, options.tail)
        low = at((first - 1) / n + 2e-9) if first else least
        high = at(last / n) if last <= n else most
        doubt = _DOUBTED_ROWS / (n * min(q, 1 - q)) + 2 * max(tied * n - 1, 0) / (last - first)
        return cls((low, middle, high), influence, max(1 - doubt, 0.0))


def _rank_below(n: int, q: float, tail: float) -> int:
    """The highest rank among n rows whose value exceeds the q quantile with chance `tail` at most, or 0."""
    from scipy.special import bdtr

    return bisect_left(range(n), True, key=lambda count: bdtr(count, n, q) > tail)
