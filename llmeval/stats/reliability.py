"""How well raters agree, from one array of ratings with the number of each one's unit and rater."""

from dataclasses import dataclass

import numpy as np

from llmeval.arrays import Bounds, Floats, Ints
from llmeval.sampling.series import totals
from llmeval.stats.tails import is_scale

# Ratings whose scale nobody stated are taken to span at least these: a few whole numbers, and any others.
_POINT_SCALE, _UNIT_SCALE = (1.0, 5.0), (0.0, 1.0)


def krippendorff_alpha(
    values: Floats, units: Ints, clusters: Ints, error_rate: float = 0.05, bounds: Bounds | None = None
) -> tuple[float, float, float]:
    """Alpha on the interval scale, and the ends of its interval. Every unit has two ratings or more.

    1 − alpha is the variance within units, weighted by their ratings, over the variance of all ratings. Its
    error comes from leaving out one cluster at a time, and its interval is a gamma interval, as for a
    weighted count.

    Where most ratings are alike, alpha rests on the few units that are not, and a sample may lack either
    kind. So, as in Clopper and Pearson's interval, each end allows for one more unit: the lower end for one
    whose raters are split between the ends of the scale, and the upper end for one that all of them put at
    the end further from the mean, with as much of its cluster as may go with it.

    >>> round(krippendorff_alpha(np.array([1.0, 1, 0, 0, 1, 0]), np.arange(6) // 2, np.arange(6) // 2)[0], 4)
    0.4444
    """
    if not np.ptp(values):
        return np.nan, np.nan, np.nan
    alpha = 1 - _ClusterSums.of(values, units, clusters).disagreement_with_variance()[0]
    if not np.ptp(clusters):
        return alpha, np.nan, np.nan
    low, high = _scale(values, bounds)
    near, far = (low, high) if high - values.mean() > values.mean() - low else (high, low)
    raters = round(len(values) / (units.max() + 1))
    tail = _student_tail(int(clusters.max()), error_rate / 2)

    def with_cluster(ratings: Floats, n_units: int) -> tuple[float, float]:
        added = np.arange(n_units * raters) // raters
        return _ClusterSums.of(
            np.append(values, np.resize(ratings, len(added))),
            np.append(units, units.max() + 1 + added),
            np.append(clusters, np.full(len(added), clusters.max() + 1)),
        ).disagreement_with_variance()

    split = with_cluster(np.array([near, far]), 1)
    agreed = with_cluster(np.array([far]), _units_that_go_together(values, units, clusters, far))
    least, most = 1 - _gamma_quantile(*split, 1 - tail), 1 - _gamma_quantile(*agreed, tail)
    return alpha, min(max(least, -1.0), alpha), max(most, alpha)


def _units_that_go_together(values: Floats, units: Ints, clusters: Ints, extreme: float) -> int:
    """How many units of a cluster are taken to be rated `extreme` when one is.

    It is the whole cluster, until the ratings show that a cluster's units differ.
    """
    by_unit, by_cluster = (np.bincount(codes, values - values.mean()) for codes in (units, clusters))
    size = len(by_unit) / len(by_cluster)
    whole = ((extreme - values.mean()) * len(values) / len(by_cluster)) ** 2
    share = (by_cluster @ by_cluster + whole) / (size * (by_unit @ by_unit) + whole)
    return max(round(size * min(float(share), 1.0)), 1)


def _scale(values: Floats, bounds: Bounds | None) -> Bounds:
    """The lowest and highest possible rating: those of the scale, or any seen beyond it."""
    seen = float(values.min()), float(values.max())
    on_points = seen[1] > 1 and is_scale(values) and (values == values.round()).all()
    low, high = bounds or (_POINT_SCALE if on_points else _UNIT_SCALE)
    return min(low, seen[0]), max(high, seen[1])


@dataclass(frozen=True)
class _ClusterSums:
    """For each cluster: its ratings' count, their squares within units, and their centred sum and squares."""

    count: Floats
    within: Floats
    total: Floats
    squares: Floats

    @classmethod
    def of(cls, values: Floats, units: Ints, clusters: Ints) -> "_ClusterSums":
        values, sizes = values - values.mean(), np.bincount(units)[units]
        within = (values - np.bincount(units, values)[units] / sizes) ** 2 * sizes / (sizes - 1)
        return cls(*(totals(clusters, term) for term in (np.ones(len(values)), within, values, values**2)))

    def disagreement_with_variance(self) -> tuple[float, float]:
        """1 − alpha, and its variance from leaving out one cluster at a time."""
        terms = self.count, self.within, self.total, self.squares
        left_out = (
            _disagreement(*(term.sum() - term for term in terms)) if len(self.count) > 1 else np.zeros(1)
        )
        return float(_disagreement(*(term.sum() for term in terms))), float(
            (len(left_out) - 1) * left_out.var()
        )


def _disagreement(count: Floats, within: Floats, total: Floats, squares: Floats) -> Floats:
    spread = squares - total**2 / count
    # Ratings that are all alike show no more agreement than chance does.
    varied = spread > 1e-12 * squares
    return np.where(varied, within / count * (count - 1) / np.where(varied, spread, 1), 1.0)


def _student_tail(freedom: int, tail: float) -> float:
    """The normal tail beyond Student's quantile, which allows for a variance that is itself estimated."""
    from scipy import special  # Slow to load, and `diagnose` needs it only for several raters.

    return float(special.ndtr(special.stdtrit(freedom, tail)))


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    from scipy import special

    if not mean or not variance:
        return mean
    return float(special.gammaincinv(mean**2 / variance, level) * variance / mean)


def rater_offsets(values: Floats, units: Ints, raters: Ints, n_raters: int) -> Floats:
    """Least-squares b in rating = unit's level + b[rater], averaging 0. NaN for one who shares no unit.

    Unlike a rater's mean, it does not depend on which units fell to that rater.
    """
    from scipy import sparse
    from scipy.sparse.linalg import lsqr

    sizes = np.bincount(units)
    counts = sparse.csr_array((np.ones(len(values)), (units, raters)), (len(sizes), n_raters))
    rated: Floats = counts.sum(axis=0)
    normal = sparse.diags_array(rated) - counts.T @ sparse.diags_array(1 / sizes) @ counts
    excess = np.bincount(raters, values - (np.bincount(units, values) / sizes)[units], n_raters)
    return np.where(rated > 0, lsqr(normal, excess, atol=1e-12, btol=1e-12)[0], np.nan)
