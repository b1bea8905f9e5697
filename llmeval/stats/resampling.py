"""The bootstrap and the jackknife, refitting the calibrator each time.

Units that hold labels are resampled. The others only add a mean of many terms, whose variance is known,
so the cost does not grow with them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from llmeval.arrays import Floats
from llmeval.sampling.series import Rows, shuffled_units, weighted_mean
from llmeval.stats.estimator import Fit, rescaling
from llmeval.stats.options import Options

_RESAMPLES = 1000
_JACKKNIFE_GROUPS = 20
_STAND_INS = 4096


def replicate(fits: Sequence[Fit], rest_covariance: Floats, options: Options) -> tuple[Floats, Floats | None]:
    """The estimates' covariance and, for the bootstrap, their replicates."""
    random = np.random.default_rng(options.seed)
    cores = [fit.series.core for fit in fits]
    width = 1 + max(core.x.shape[1] for core in cores)
    stacked = Rows(
        # The padding says which fit a row belongs to.
        np.vstack(
            [
                np.c_[np.full((len(core), width - core.x.shape[1]), index), core.x]
                for index, core in enumerate(cores)
            ]
        ),
        np.concatenate([core.labels for core in cores]),
        np.concatenate([core.units for core in cores]),
    )
    numbers = shuffled_units(stacked, options.seed)
    units, count = np.split(numbers, np.cumsum([len(core) for core in cores])[:-1]), numbers.max() + 1
    refits = [_refitter(fit) for fit in fits]

    def estimates(times: Floats) -> list[float]:
        return [refit(times[unit]) for refit, unit in zip(refits, units, strict=True)]

    if options.interval == "jackknife":
        groups = min(_JACKKNIFE_GROUPS, count)
        values = np.array([estimates(1.0 * (np.arange(count) % groups != group)) for group in range(groups)])
        return (groups - 1) * np.atleast_2d(np.cov(values.T, bias=True)) + rest_covariance, None
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
    values = np.array([estimates(times.astype(float)) for times in draws])
    values += random.multivariate_normal(
        np.zeros(len(fits)), rest_covariance, _RESAMPLES, check_valid="ignore"
    )
    return np.atleast_2d(np.cov(values.T)), values


def _refitter(fit: Fit) -> Callable[[Floats], float]:
    """A function from how often each core row was drawn to the estimate."""
    core, calibrator, labeled = fit.series.core, fit.calibrator, fit.labeled
    method = calibrator.options.method
    if method == "auto" or fit.calibration.method == "labeled-only":
        method = fit.calibration.method
    rest = _stand_ins(fit)
    unlabeled = np.isnan(core.labels)
    x = np.vstack([core.x[unlabeled], rest.x])

    def estimate(times: Floats) -> float:
        drawn = np.flatnonzero(times[labeled])
        if len(drawn) < 2:
            return fit.estimate
        rows = calibrator.rows[drawn]
        weight = rows.weights * times[labeled][drawn]
        weight /= weight.sum()
        calibration = replace(calibrator, rows=replace(rows, weight=weight)).fit(method)
        f = calibration.held_out() if calibration.cross_fitted else calibration.predict(rows.x)
        origin = weight @ f
        f, others = f - origin, calibration.predict(x) - origin
        mass = core.weights * times
        own, theirs = mass[labeled][drawn], np.r_[mass[unlabeled], rest.weights]
        if not theirs.any():
            return float(weight @ rows.labels)
        mean = weighted_mean(others, theirs)
        variance = weighted_mean((others - mean) ** 2, theirs)
        scale = rescaling(calibration, rows.labels, weight, f, own.sum(), theirs.sum(), mean, variance)
        return float(weight @ rows.labels + scale * (own @ f + theirs @ others) / (own.sum() + theirs.sum()))

    offset = fit.estimate - estimate(np.ones(len(core)))
    return lambda times: estimate(times) + offset


def _stand_ins(fit: Fit) -> Rows:
    """Evenly spaced unlabeled rows, weighted to stand for all, on which to see how a refit moves f."""
    parts = [fit.series.core[:0], *fit.series.rest.collect(lambda rows: rows)]
    x, weight = np.vstack([rows.x for rows in parts]), np.concatenate([rows.weights for rows in parts])
    if len(x) <= _STAND_INS:
        return Rows(x, weight=weight)
    order = np.lexsort(x.T)
    through = weight[order].cumsum()
    places = np.searchsorted(through, (np.arange(_STAND_INS) + 0.5) * through[-1] / _STAND_INS)
    return Rows(x[order[places]], weight=np.full(_STAND_INS, through[-1] / _STAND_INS))
