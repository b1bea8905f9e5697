"""How well raters agree, from one array of ratings with the number of each one's unit and rater."""

import numpy as np

from llmeval.arrays import Floats, Ints


def krippendorff_alpha(
    values: Floats, units: Ints, clusters: Ints, error_rate: float = 0.05
) -> tuple[float, float, float]:
    """Alpha on the interval scale, and the ends of its interval. Every unit has two ratings or more.

    1 − alpha is the variance within units, weighted by their ratings, over the variance of all ratings. Its
    error comes from leaving out one cluster at a time. Disagreements can be rare, so the interval is a gamma
    interval that allows for one more of the largest, as for a weighted count.

    >>> round(krippendorff_alpha(np.array([1.0, 1, 0, 0, 1, 0]), np.arange(6) // 2, np.arange(6) // 2)[0], 4)
    0.4444
    """
    from scipy import special  # Slow to load, and `diagnose` needs it only for several raters.

    if not np.ptp(values):
        return np.nan, np.nan, np.nan
    values = values - values.mean()
    sizes = np.bincount(units)[units]
    within = (values - np.bincount(units, values)[units] / sizes) ** 2 * sizes / (sizes - 1)
    parts = np.array([np.bincount(clusters, it) for it in (np.ones(len(values)), within, values, values**2)])

    def disagreement(sums: Floats) -> Floats:
        count, inside, total, squares = sums
        spread = squares - total**2 / count
        # Ratings that are all alike show no more agreement than chance does.
        varied = spread > 1e-12 * squares
        return np.where(varied, inside / count * (count - 1) / np.where(varied, spread, 1), 1.0)

    ratio, n_clusters = float(disagreement(parts.sum(axis=1))), parts.shape[1]
    if n_clusters < 2:
        return 1 - ratio, np.nan, np.nan
    variance = (n_clusters - 1) * disagreement(parts.sum(axis=1)[:, None] - parts).var()
    # The variance is itself estimated, so it is widened as Student's t widens the normal.
    variance *= (special.stdtrit(n_clusters - 1, error_rate / 2) / special.ndtri(error_rate / 2)) ** 2
    step = (np.bincount(units, within).max() or np.ptp(values) ** 2) / (values**2).sum()
    most = _gamma_quantile(ratio + step, variance + step**2, 1 - error_rate / 2)
    return 1 - ratio, max(1 - most, -1.0), 1 - _gamma_quantile(ratio, variance, error_rate / 2)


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
