"""Intervals for every difference between several values, and for their ranks, that hold all at once.

Entry (a, b) of a matrix of floors is the lower end for a minus b; the upper end is minus entry (b, a).
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.stats.contrast import Joint
from llmeval.stats.interval import half_width, unseen_share
from llmeval.stats.options import Options
from llmeval.stats.tries import try_half_width

# Enough to find the critical value to about 0.01. A large board gets fewer, to keep its draws times its
# pairs below the second figure; the largest of its many differences varies less.
_DRAWS, _MOST_DIFFERENCES = 20_000, 2e8
# With fewer draws than this beyond it, the simulated quantile is too noisy to use.
_LEAST_TAIL_DRAWS = 100
# A board with more residuals than this over all of its pairs works from their moments, which is quicker.
_MOST_RESIDUALS = 500_000
# Two models' residuals are the same if their difference has less than this share of their variance.
_ALIKE = 1e-5
# Halvings that find a half-width to nine digits.
_HALVINGS = 30
# Labels with more values than a loss, a tie and a win are graded.
_VERDICTS = 3


def critical_value(covariance: Floats, alpha: float, seed: int) -> float:
    """The 1 - alpha quantile of the largest standardised difference, under a normal law."""
    count = len(covariance)
    single = -NormalDist().inv_cdf(alpha / 2)
    bonferroni = -NormalDist().inv_cdf(alpha / max(count * (count - 1), 2))
    if count <= 2 or alpha * _DRAWS < _LEAST_TAIL_DRAWS:
        return bonferroni
    variances = _of_differences(covariance)
    if variances[np.triu_indices(count, 1)].min() <= 1e-10 * covariance.diagonal().max():
        return bonferroni  # labels alike, which show no covariance
    size = int(np.clip(2 * _MOST_DIFFERENCES / count**2, _LEAST_TAIL_DRAWS / alpha, _DRAWS))
    values, vectors = np.linalg.eigh(covariance / variances.max())
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    draws = (root @ np.random.default_rng(seed).standard_normal((count, size))).astype(np.float32)
    largest = np.zeros(size, np.float32)
    for first in range(count - 1):
        gaps = draws[first + 1 :] - draws[first]
        gaps *= np.sqrt(variances.max() / variances[first, first + 1 :, None]).astype(np.float32)
        largest = np.maximum(largest, np.abs(gaps, out=gaps).max(axis=0))
    return float(np.clip(np.quantile(largest, 1 - alpha), single, bonferroni))


def normal_floors(values: Floats, covariance: Floats, alpha: float, seed: int) -> Floats:
    spread = np.sqrt(_of_differences(covariance))
    return np.asarray(values[:, None] - values - critical_value(covariance, alpha, seed) * spread)


def difference_floors(
    joint: Joint, lowest: Sequence[int], highest: Sequence[int], options: Options
) -> Floats:
    """The floors of `Joint.difference`, for all pairs at once.

    Mean a is at least that of fit `lowest[a]`, and at most that of fit `highest[a]`.
    """
    of_tries = np.array([fit.try_noise.variance for fit in joint.fits])
    covariance = joint.covariance + np.diag(of_tries)
    z = critical_value(covariance[np.ix_(lowest, lowest)], options.alpha, options.seed)
    labeled = joint.labeled.astype(np.float32)
    count = np.add.outer(*[joint.labeled.sum(axis=1)] * 2) - labeled @ labeled.T
    seen, residual_variance = _seen_shifts(joint, count, z)
    down, up = joint.max_residual[:, 0], joint.max_residual[:, 1]
    squares = (down**2).sum(axis=1)[:, None] + 2 * down @ up.T + (up**2).sum(axis=1)
    unseen = squares / np.maximum(down.sum(axis=1)[:, None] + up.sum(axis=1), np.finfo(float).tiny)
    graded = all(len(np.unique(fit.calibrator.rows.labels)) > _VERDICTS for fit in joint.fits)
    if options.bounds and graded:
        # At the z of many comparisons, the room for unseen errors would put a quarter of 27 items at opposite
        # ends of the scale. On spread grades Student's interval allows for the comparisons in its place.
        unseen *= unseen_share(-NormalDist().inv_cdf(options.tail), count) / unseen_share(z, count)
    variance = _of_differences(joint.covariance)
    width = half_width(z, seen, unseen, count, residual_variance, variance, joint.at_least_t or graded)
    one_try = np.maximum.outer(*np.array([fit.try_noise.unseen for fit in joint.fits]).T)
    width = np.hypot(width, try_half_width(z, np.add.outer(of_tries, of_tries), one_try))

    least, most = options.for_differences().bounds or (-math.inf, math.inf)
    estimate, shift = np.array([(fit.estimate, fit.shift_if_uneven) for fit in joint.fits]).T
    gap = np.subtract.outer(estimate, estimate).clip(least, most) + np.subtract.outer(shift, shift).clip(
        max=0
    )
    floors: Floats = np.maximum(gap - width, least)[np.ix_(lowest, highest)]
    np.fill_diagonal(floors, 0)
    return floors


def rank_ranges(floors: Floats) -> tuple[Ints, Ints]:
    """The best and the worst rank of each value, where the highest has rank 1."""
    beats = floors > 0
    return 1 + beats.sum(axis=0), len(floors) - beats.sum(axis=1)


def _of_differences(covariance: Floats) -> Floats:
    return np.asarray(np.add.outer(covariance.diagonal(), covariance.diagonal()) - 2 * covariance).clip(0)


def _seen_shifts(joint: Joint, count: Floats, z: float) -> tuple[Floats, Floats]:
    """How far down each two fits' residuals let their difference lie, and the variance that they give it."""
    a, b = np.triu_indices(len(count), 1)
    n = count[a, b]
    if len(a) * joint.residual.shape[1] > _MOST_RESIDUALS:
        points, shares = _stand_ins(joint.residual, a, b, n)
    else:
        shares = (joint.labeled[a] | joint.labeled[b]).T / n
        points = (joint.residual[a] - joint.residual[b]).T
        points = (points - (shares * points).sum(axis=0)) * (shares > 0)
    shifts, variances = np.zeros((2, *count.shape))
    for sign, place in ((-1, (a, b)), (1, (b, a))):
        variances[place] = n * (shares * points**2).sum(axis=0)
        shifts[place] = n * _tilted_shifts(sign * points, shares, z * z / n)
    return shifts, variances


def _stand_ins(residual: Floats, a: Ints, b: Ints, n: Floats) -> tuple[Floats, Floats]:
    """For each pair, three points and their shares with the first five moments of its `n` residuals.

    Matrix products give those for all pairs at once. Differences of 0/1 labels lose nothing by it.
    """
    scale = abs(residual).max() or 1.0
    powers = np.cumprod(np.broadcast_to(residual / scale, (5, *residual.shape)), axis=0)
    sums = powers.sum(axis=2)
    raw = [np.ones(len(a))]
    for order in range(1, 6):
        total = sums[order - 1, a] + (-1) ** order * sums[order - 1, b]
        for of_b in range(1, order):
            products = powers[order - of_b - 1] @ powers[of_b - 1].T
            total += math.comb(order, of_b) * (-1) ** of_b * products[a, b]
        raw.append(total / n)
    variance, *higher = (
        sum(math.comb(order, k) * raw[k] * (-raw[1]) ** (order - k) for k in range(order + 1))
        for order in range(2, 6)
    )
    differ = n * variance > _ALIKE * (sums[1, a] + sums[1, b]) + 1e-24
    spread = np.sqrt(np.where(differ, variance, 1.0))
    points, shares = _three_points(
        *(differ * moment / spread**order for order, moment in enumerate(higher, 3))
    )
    return points * scale * np.sqrt(np.maximum(variance, 0)), shares


def _three_points(third: Floats, fourth: Floats, fifth: Floats) -> tuple[Floats, Floats]:
    """Gaussian quadrature of standardised moments, by the method of Golub and Welsch."""
    beyond_two = fourth - third**2 - 1
    needed = beyond_two > _ALIKE
    jacobi = np.zeros((len(third), 3, 3))
    jacobi[:, 1, 0], jacobi[:, 1, 1], jacobi[:, 2, 1] = 1, third, np.sqrt(beyond_two * needed + 0.0)
    np.divide(fifth - 2 * third * fourth + third**3, beyond_two, out=jacobi[:, 2, 2], where=needed)
    points, vectors = np.linalg.eigh(jacobi)
    return points.T.copy(), vectors[:, 0].T ** 2


def _tilted_shifts(points: Floats, shares: Floats, k: Floats) -> Floats:
    """The root that `Uncertainty` finds for one set of residuals, by bisection for many."""
    top = points.max(axis=0)
    points = points / np.where(top > 0, top, 1)
    low, high = k / (1 + k), np.ones(len(k))
    for _ in range(_HALVINGS):
        shift = (low + high) / 2
        short = (shares * (points - shift) / (shift + k * (shift - points))).sum(axis=0) > 0
        low, high = np.where(short, shift, low), np.where(short, high, shift)
    return np.asarray(high * top.clip(0))
