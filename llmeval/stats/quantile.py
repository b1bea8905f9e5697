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
# A polygon with this many corners is within a thousandth of the ellipse of ranks.
_ELLIPSE_POINTS = 128
# Sums of weights are exact to about this.
_SLACK = 1e-9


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
        The lowest and highest possible label. By default (0, 1) for marks on that scale, else unknown.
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


def quantile_of(rows: Rows, q: float, options: Options) -> tuple[float, float, float]:
    """The `q` quantile of labeled rows that weigh 1 in all: (estimate, low, high)."""
    ranked = _Ranked.of(rows, q, options.tail, int(rows.units.max()) + 1)
    estimate, low, high = ranked.values_at(np.array([0.0, -1, 1]), options.bounds or (-math.inf, math.inf))
    return float(estimate), float(low), float(high)


def quantile_change(
    old: Rows, new: Rows, q: float, options: Options, relative: bool = False
) -> tuple[float, float, float]:
    """The `q` quantile of `new` less that of `old`, or their ratio less 1: (estimate, low, high).

    The rows are labeled, weigh 1 in all, and number their units alike. The ranks at which the two true
    quantiles fall are close to jointly normal, whatever the labels' distribution. The ends are the least and
    the greatest change round the ellipse of likely ranks, so a gap or a tie in the labels does no harm.
    """
    size = max(int(rows.units.max()) for rows in (old, new)) + 1
    a, b = (_Ranked.of(rows, q, options.tail, size) for rows in (old, new))
    spread = math.sqrt((a.influence @ a.influence) * (b.influence @ b.influence))
    correlation = float(a.influence @ b.influence) / spread if spread else 0.0
    if correlation > 0:
        correlation *= max(1 - _DOUBTED_ROWS / (min(a.n, b.n) * min(q, 1 - q)), 0.0)
    lag = math.acos(min(max(correlation, -1), 1))
    turn = np.r_[np.linspace(0, 2 * math.pi, _ELLIPSE_POINTS + 1), lag, lag + math.pi]
    bounds = options.bounds or (-math.inf, math.inf)
    before, after = (
        ranked.values_at(np.r_[0, np.cos(angle)], bounds) for ranked, angle in ((a, turn), (b, turn - lag))
    )
    if relative and not before[0] > 0:
        raise InputError(f"The {q:g} quantile is not above 0, so give the margin as a number, not a share.")
    floor = 0.0 if relative and b.values[0] >= 0 else -math.inf
    with np.errstate(divide="ignore", invalid="ignore"):
        change = after.clip(floor) / before.clip(0) - 1 if relative else after - before
    if np.isnan(change).any():
        return float(change[0]), floor - 1, math.inf
    return float(change[0]), float(change.min()), float(change.max())


@dataclass(frozen=True)
class _Ranked:
    """Sorted `values`, the share of the weight `reached` at each, and each unit's `influence` on q's rank.

    The rows are as precise as `n` independent ones, among which the quantile lies between the two `ranks`.
    """

    values: Floats
    reached: Floats
    influence: Floats
    q: float
    n: int
    ranks: tuple[int, int]

    @classmethod
    def of(cls, rows: Rows, q: float, tail: float, size: int) -> "_Ranked":
        label, weight = rows.labels, rows.weights
        if np.ptp(weight):
            order = np.argsort(label)
            values, reached = label[order], np.cumsum(weight[order])
        else:
            values, reached = np.sort(label), np.arange(1, len(label) + 1) / len(label)
        middle = values[np.searchsorted(reached, q - _SLACK)]
        below, equal = label < middle, label == middle
        # Tied rows count as partly below, so that the share below is exactly q.
        excess = below + equal * ((q - weight @ below) / (weight @ equal)) - q
        influence = rows.by_unit(weight * excess, size)
        if (variance := float(influence @ influence)) > _SLACK**2:
            worth = min(1 / float(weight @ weight), float(weight @ excess**2) / variance)
        else:
            worth = 1 / float(np.sum(rows.by_unit(weight) ** 2))
        n = max(int(worth * (1 + _SLACK)), 1)
        ranks = _rank_below(n, q, tail), n + 1 - _rank_below(n, 1 - q, tail)
        return cls(values, reached, influence, q, n, ranks)

    def values_at(self, steps: Floats, bounds: Bounds) -> Floats:
        """The estimate at step 0, the interval's ends at -1 and 1, and the values ranked between them."""
        first, last = self.ranks
        share = np.interp(steps, [-1, 0, 1], [(first - 1) / self.n + 2 * _SLACK, self.q, last / self.n])
        values = self.values[np.searchsorted(self.reached, share - _SLACK).clip(max=len(self.values) - 1)]
        return np.where(share < 0, bounds[0], np.where(share > 1 + _SLACK, bounds[1], values))


def _rank_below(n: int, q: float, tail: float) -> int:
    """The highest rank among n rows whose value exceeds the q quantile with chance `tail` at most, or 0."""
    from scipy.special import bdtr

    return bisect_left(range(n), True, key=lambda count: bool(bdtr(count, n, q) > tail))
