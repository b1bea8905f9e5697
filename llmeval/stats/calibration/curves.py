"""Calibrators of one score (arXiv 2604.21260). Each maps (scores, labels, weights) to a curve."""

from collections.abc import Callable

import numpy as np

from llmeval.arrays import Floats
from llmeval.sampling.series import totals, weighted_mean

Curve = Callable[[Floats], Floats]
CurveFitter = Callable[[Floats, Floats, Floats], Curve]

# The inner knots and the roughness penalty of `ppi-aipw`, whose results the spline reproduces.
_SPLINE_KNOTS = 6
_SPLINE_SMOOTHING = 1e-3
_HISTOGRAM_BINS = 10
# Each point costs two isotonic fits, and the curve is close to straight between this many.
_VENN_ABERS_POINTS = 100
# Shares stay this far from 0 and 1, so that logits are finite and separable labels still have a best fit.
_LOGIT_MARGIN = 1e-6


def flat(level: float) -> Curve:
    return lambda score: np.full(len(score), level)


def line(score: Floats, label: Floats, weight: Floats, clipped: bool = True) -> Curve:
    centre, level = weighted_mean(score, weight), weighted_mean(label, weight)
    if score.min() == score.max():
        return flat(level)
    spread = score - centre
    slope = (weight * spread) @ (label - level) / ((weight * spread) @ spread)
    low, high = label.min(), label.max()

    def predict(new: Floats) -> Floats:
        values: Floats = level + slope * (new - centre)
        return values.clip(low, high, out=values) if clipped else values

    return predict


def on_label_scale(score: Floats, label: Floats) -> bool:
    """Whether the scores can be read as guesses of the label."""
    slack = np.ptp(label) / 2
    return bool(label.min() - slack <= score.min() and score.max() <= label.max() + slack)


def platt(score: Floats, label: Floats, weight: Floats) -> Curve:
    """Logistic regression on the score's logit, or on the score itself if it has another scale."""
    from scipy.optimize import minimize
    from scipy.special import expit

    low, span = label.min(), np.ptp(label)
    if span == 0 or score.min() == score.max():
        return flat(weighted_mean(label, weight))
    comparable, centre, scale = on_label_scale(score, label), score.mean(), score.std()

    def share(values: Floats) -> Floats:
        return np.asarray((values - low) / span).clip(_LOGIT_MARGIN, 1 - _LOGIT_MARGIN)

    def logit(values: Floats) -> Floats:
        return -np.log(1 / share(values) - 1) if comparable else (values - centre) / scale

    design, target = np.column_stack([logit(score), np.ones(len(score))]), share(label)
    weight = weight / weight.sum()

    def loss_and_gradient(coefficients: Floats) -> tuple[float, Floats]:
        index = design @ coefficients
        loss = weight @ (np.logaddexp(0, index) - target * index)
        return float(loss), weight * (expit(index) - target) @ design

    slope, intercept = minimize(loss_and_gradient, np.zeros(2), method="BFGS", jac=True, tol=1e-10).x
    # The same curve as expit, but NumPy's tanh is vectorised, and so faster on many scores.
    return lambda new: low + span / 2 * (1 + np.tanh(slope / 2 * logit(new) + intercept / 2))


def _increasing_means(sums: Floats, mass: Floats) -> Floats:
    from scipy.optimize import isotonic_regression

    return isotonic_regression(sums / mass, weights=mass).x


def isotonic(score: Floats, label: Floats, weight: Floats, min_bin_size: int = 1) -> Curve:
    knots, bin_of, counts = np.unique(score, return_inverse=True, return_counts=True)
    if 1 < min_bin_size < len(score):
        bin_of = _runs(counts, min_bin_size)[bin_of]
        knots = totals(bin_of, weight * score) / totals(bin_of, weight)
    levels = _increasing_means(totals(bin_of, weight * label), totals(bin_of, weight))
    # Knots inside a step change nothing, and would slow every look-up.
    corner = np.ones(len(levels), dtype=bool)
    corner[1:-1] = levels[:-2] != levels[2:]
    knots, levels = knots[corner], levels[corner]
    return lambda new: np.interp(new, knots, levels)


def _runs(counts: np.ndarray, size: int) -> np.ndarray:
    """For each distinct score, the number of its run of `size` rows or more. A short last run is merged."""
    through = np.cumsum(counts)
    ends = (np.searchsorted(through, through - counts + size) + 1).tolist()
    opens_run = np.zeros(len(counts), dtype=np.int64)
    start = ends[0]
    while start < len(counts) and ends[start] <= len(counts):
        opens_run[start] = 1
        start = ends[start]
    return np.cumsum(opens_run)


def spline(score: Floats, label: Floats, weight: Floats) -> Curve:
    """The integral of a nonnegative quadratic spline, with a light penalty on its second differences."""
    from scipy.interpolate import BSpline, PPoly
    from scipy.optimize import nnls

    ordered = np.sort(score)
    inner_count = min(_SPLINE_KNOTS, int((ordered[1:] > ordered[:-1]).sum()) - 2)
    if inner_count < 1:
        return line(score, label, weight)
    start, span = ordered[0], ordered[-1] - ordered[0]
    ranks = np.arange(1, inner_count + 1) / (inner_count + 1) * (len(score) - 1)
    inner = (np.unique(np.interp(ranks, np.arange(len(score)), ordered)) - start) / span
    knots = np.concatenate([np.zeros(4), inner[(inner > 1e-8) & (inner < 1 - 1e-8)], np.ones(4)])
    # The integral of a quadratic B-spline is its area times the sum of the cubic ones that follow it.
    areas = (knots[4:-1] - knots[1:-4]) / 3
    integrals = np.tri(len(areas) + 1, len(areas), -1) * areas
    basis = BSpline.construct_fast(knots, integrals, 3)((score - start) / span)
    weight = weight / weight.mean()
    centre, level, root = weight @ basis / len(weight), weighted_mean(label, weight), np.sqrt(weight)
    penalty = np.sqrt(_SPLINE_SMOOTHING) * np.diff(np.eye(len(areas)), 2, axis=0)
    slopes = nnls(
        np.concatenate([root[:, None] * (basis - centre), penalty]),
        np.concatenate([root * (label - level), np.zeros(len(penalty))]),
    )[0]
    # As polynomials between the knots, the curve is quicker to evaluate.
    pieces = PPoly.from_spline((knots, level - centre @ slopes + integrals @ slopes, 3))
    return lambda new: pieces(((new - start) / span).clip(0, 1)).clip(label.min(), label.max())


def histogram(score: Floats, label: Floats, weight: Floats) -> Curve:
    """Label means in the deciles of the labeled scores; a score with few values gets a bin for each."""
    tops = _spread_values(score, _HISTOGRAM_BINS, lowest=1 / _HISTOGRAM_BINS)[:-1]
    bin_of = np.searchsorted(tops, score)
    levels = totals(bin_of, weight * label) / totals(bin_of, weight)
    return lambda new: levels[np.searchsorted(tops, new)]


def _spread_values(score: Floats, most: int, lowest: float = 0.0) -> Floats:
    values = np.unique(score)
    if len(values) <= most:
        return values
    return np.unique(np.quantile(score, np.linspace(lowest, 1, most), method="inverted_cdf"))


def venn_abers(score: Floats, label: Floats, weight: Floats, anchor: float) -> Curve:
    """Isotonic fits with one more row at each extreme; their gap says how far to shrink to `anchor`."""
    low, span = label.min(), np.ptp(label)
    if span == 0:
        return flat(low)
    values, position = np.unique(score, return_inverse=True)
    weight = weight / weight.mean()
    mass, sums = totals(position, weight), totals(position, weight * (label - low) / span)
    points = _spread_values(score, _VENN_ABERS_POINTS)

    def with_one_more(at: int, extreme: int) -> float:
        added = np.arange(len(values)) == at
        return float(_increasing_means(sums + extreme * added, mass + added)[at])

    lower, upper = np.array(
        [[with_one_more(at, label) for at in values.searchsorted(points)] for label in (0, 1)]
    )
    middle = (lower + upper) / 2
    levels = low + span * (middle + (upper - lower) * (np.clip((anchor - low) / span, 0, 1) - middle))
    return lambda new: np.interp(new, points, levels)
