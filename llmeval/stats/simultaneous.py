"""Intervals for every difference between several means, and for their ranks, that hold all at once."""

from statistics import NormalDist

import numpy as np

from llmeval.arrays import Floats, Ints
from llmeval.stats.contrast import Joint
from llmeval.stats.options import Options

# Enough to find the critical value to about 0.01.
_DRAWS = 20_000
# With fewer draws than this beyond it, the simulated quantile is too noisy to use.
_LEAST_TAIL_DRAWS = 100


def critical_value(covariance: Floats, alpha: float, seed: int) -> float:
    """The 1 - alpha quantile of the largest standardised difference, under a normal law."""
    count = len(covariance)
    single = -NormalDist().inv_cdf(alpha / 2)
    bonferroni = -NormalDist().inv_cdf(alpha / max(count * (count - 1), 2))
    if count <= 2 or alpha * _DRAWS < _LEAST_TAIL_DRAWS:
        return bonferroni
    values, vectors = np.linalg.eigh(covariance)
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    draws = root @ np.random.default_rng(seed).standard_normal((count, _DRAWS))
    variances, largest = np.diag(covariance), np.zeros(_DRAWS)
    for first in range(count - 1):
        variance = variances[first] + variances[first + 1 :] - 2 * covariance[first, first + 1 :]
        if variance.min() <= 1e-10 * variances.max() + 1e-25:  # labels alike, which show no covariance
            return bonferroni
        scale = np.sqrt(variance)[:, None]
        largest = np.maximum(largest, (abs(draws[first + 1 :] - draws[first]) / scale).max(axis=0))
    return float(np.clip(np.quantile(largest, 1 - alpha), single, bonferroni))


def difference_floors(joint: Joint, options: Options) -> Floats:
    """Entry (a, b) is the lower end for mean a minus mean b; the upper end is minus entry (b, a)."""
    count = len(joint.fits)
    z = critical_value(joint.covariance, options.alpha, options.seed)
    floors = np.zeros((count, count))
    for a in range(count):
        for b in range(a):
            low, high = joint.difference(a, b).interval(z)
            floors[a, b], floors[b, a] = low, -high
    return floors


def rank_ranges(floors: Floats) -> tuple[Ints, Ints]:
    """The best and the worst rank of each mean, where the highest has rank 1."""
    beats = floors > 0
    return 1 + beats.sum(axis=0), len(floors) - beats.sum(axis=1)
